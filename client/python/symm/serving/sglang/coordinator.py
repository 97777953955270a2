"""Runs the collectives of SGLang's tensor-parallel `GroupCoordinator` on symm.

The wrapped methods are those behind SGLang's custom ops, so its compiler never traces them.
"""

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from sglang.srt.distributed.parallel_state import GroupCoordinator, in_the_same_node_as
from sglang.srt.environ import envs

import symm
from symm.serving.support import wrap

logger = logging.getLogger("sglang.symm")


def _why_not_served(coordinator: Any) -> str | None:
    if dist.get_backend(coordinator.cpu_group) != "gloo":
        return "its ranks can change"
    if envs.SGLANG_ENABLE_DETERMINISTIC_INFERENCE.get():
        return "deterministic inference is on"
    if not all(in_the_same_node_as(coordinator.cpu_group, source_rank=0)):
        return "it spans nodes"
    return None


def _initialize(original: Callable[..., None], coordinator: Any, *given: Any, **named: Any) -> None:
    original(coordinator, *given, **named)
    name, size = coordinator.unique_name, coordinator.world_size
    if name.partition(":")[0] != "tp" or size == 1:
        return
    if reason := _why_not_served(coordinator):
        text = f"leaves {name} to SGLang: {reason}"
    else:
        from symm.serving.group import ServedGroup
        from symm.serving.sglang import fusion, logits, scheduler

        group = ServedGroup(f"sglang-{name}", coordinator.cpu_group, coordinator.device)
        coordinator.symm_group = group
        fusion.install()
        logits.install()
        scheduler.install()
        text = (
            f"serves all-reduce, all-gather and reduce-scatter for the {size} ranks of {name}, "
            "and RMSNorm where SGLang fuses it"
        )
    if coordinator.rank_in_group == 0:
        logger.info("symm %s %s", symm.__version__, text)


def _can_sum(coordinator: Any, tensor: torch.Tensor) -> bool:
    return coordinator.symm_group is not None and coordinator.symm_group.can_sum(tensor)


def _can_write(output: torch.Tensor, tensor: torch.Tensor, elements: int) -> bool:
    return output.is_contiguous() and (output.dtype, output.numel()) == (tensor.dtype, elements)


def _resolve_method(
    original: Callable[..., Any], coordinator: Any, input_: torch.Tensor, *given: Any, **named: Any
) -> Any:
    if _can_sum(coordinator, input_):
        return "symm"
    return original(coordinator, input_, *given, **named)


def _all_reduce(
    original: Callable[..., Any], coordinator: Any, tensor: torch.Tensor, method: str
) -> Any:
    if _can_sum(coordinator, tensor):
        return coordinator.symm_group.all_reduce(tensor)
    return original(coordinator, tensor, method)


def _all_gather(
    original: Callable[..., Any], coordinator: Any, output: torch.Tensor, input: torch.Tensor
) -> None:
    group = coordinator.symm_group
    if group and group.can_move(input) and _can_write(output, input, input.numel() * group.size):
        group.all_gather_into(output, input)
    else:
        original(coordinator, output, input)


def _reduce_scatter(
    original: Callable[..., Any], coordinator: Any, output: torch.Tensor, input: torch.Tensor
) -> torch.Tensor:
    group = coordinator.symm_group
    if _can_sum(coordinator, input) and _can_write(output, input, input.numel() // group.size):
        group.reduce_scatter_into(output, input)
    else:
        original(coordinator, output, input)
    return output


def _destroy(original: Callable[..., None], coordinator: Any) -> None:
    try:
        if coordinator.symm_group is not None:
            coordinator.symm_group.close()
    finally:
        original(coordinator)


@functools.cache
def install() -> None:
    GroupCoordinator.symm_group = None
    wrap(GroupCoordinator, "__init__", _initialize)
    wrap(GroupCoordinator, "_resolve_outplace_all_reduce_method", _resolve_method)
    wrap(GroupCoordinator, "_all_reduce_out_place", _all_reduce)
    wrap(GroupCoordinator, "_all_gather_into_tensor", _all_gather)
    wrap(GroupCoordinator, "_reduce_scatter_tensor", _reduce_scatter)
    wrap(GroupCoordinator, "destroy", _destroy)

"""Runs SGLang's fused all-reduce, residual and RMSNorm on symm, in place of FlashInfer.

SGLang decides which models and batches are fused, since a model's layers have to cooperate.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.distributed import parallel_state
from sglang.srt.layers import flashinfer_comm_fusion

from symm.serving.support import wrap


def _coordinator(use_attn_tp_group: bool) -> Any:
    """It is the tensor-parallel group's own if it has the same ranks."""
    if use_attn_tp_group:
        return parallel_state.get_attn_tp_group()
    experts = parallel_state.get_moe_ep_group()
    return experts if experts.world_size > 1 else parallel_state.get_moe_tp_group()


def _all_reduce_rms_norm(
    original: Callable[..., Any],
    input_tensor: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    **options: Any,
) -> Any:
    group = _coordinator(options.get("use_attn_tp_group", True)).symm_group
    if group is None:
        return original(input_tensor, residual, weight, eps, **options)
    weight = weight if weight.dtype == input_tensor.dtype else weight.float()
    return torch.ops.symm.all_reduce_rms_norm(input_tensor, residual, weight, eps, group.name)


def _make_workspaces(original: Callable[..., None], *given: Any, **named: Any) -> None:
    """symm needs none. And where FlashInfer's cannot be made, SGLang fuses nothing."""
    if any(_coordinator(attention).symm_group is None for attention in (True, False)):
        original(*given, **named)


@functools.cache
def install() -> None:
    wrap(flashinfer_comm_fusion, "flashinfer_allreduce_residual_rmsnorm", _all_reduce_rms_norm)
    wrap(flashinfer_comm_fusion, "pre_initialize_workspaces", _make_workspaces)

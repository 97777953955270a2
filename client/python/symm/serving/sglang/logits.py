"""Makes SGLang gather its logits through the coordinator, also where the GPUs have multicast.

Its own kernel for that would wait for a dead rank for ever.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.distributed.device_communicators.triton_symm_mem_ag import MultimemAllGatherer
from sglang.srt.distributed.parallel_state import get_tp_group

from symm.serving.support import wrap


def _build(original: Callable[..., Any], gatherer: Any, tensor: torch.Tensor) -> Any:
    return original(gatherer, tensor) if get_tp_group().symm_group is None else None


@functools.cache
def install() -> None:
    wrap(MultimemAllGatherer, "_build", _build)

"""An Inductor pass that takes small functional all-reduces out of the process group."""

import functools
import random
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor import comm_lowering, ir, lowering
from torch._inductor.codegen import wrapper
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

_FUNCTIONAL = torch.ops._c10d_functional
_LOWERED = torch.ops.symm._all_reduce_intermediate.default
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int32, torch.int64)


def _storage(node: fx.Node) -> int | None:
    value = node.meta.get("val")
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None


class AllReducePass(CustomGraphPass):
    """Lowers each functional all-reduce of an intermediate of up to `max_bytes`.

    On a GPU the intermediate is then computed straight into symmetric memory, where the peers read
    it. That memory is reused by every run, so graph inputs and outputs, and views of them, are left
    to the process group. So are dynamic shapes.
    """

    def __init__(self, max_bytes: int = 128 << 10) -> None:
        self.max_bytes = max_bytes
        _register_lowering()
        _keep_buffers_apart()

    def __call__(self, graph: fx.Graph) -> None:
        edge = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
        visible = {_storage(node) for node in edge + graph.output_node().all_input_nodes}
        for node in graph.find_nodes(op="call_function", target=_FUNCTIONAL.all_reduce.default):
            if not self._suits(node) or _storage(node.args[0]) in visible:
                continue
            # Its wait stays, and keeps it alive on a rank that has no use for the result.
            node.target = _LOWERED

    def _suits(self, node: fx.Node) -> bool:
        source, *names = node.args
        value = source.meta.get("val") if isinstance(source, fx.Node) else None
        return (
            isinstance(value, torch.Tensor)
            and [type(name) for name in names] == [str, str]
            and value.dtype in _DTYPES
            and isinstance(value.numel(), int)
            and 0 < value.nbytes <= self.max_bytes
        )

    def uuid(self) -> bytes:
        return get_hash_for_files((str(Path(__file__)),), extra=str(self.max_bytes))


def _keep_buffers_apart() -> None:
    """torch 2.11 draws a buffer's ID from `random`, which it rewinds after each compilation.

    So every graph would get the same IDs. Later releases draw them from the system too.
    """
    if vars(wrapper).get("random") is random:
        vars(wrapper)["random"] = random.SystemRandom()


@functools.cache
def _register_lowering() -> None:
    call = lowering.fallback_handler(_LOWERED, add_to_fallback_set=False)

    def lower(input: ir.TensorBox, reduce_op: str, group_name: Any) -> Any:
        kind = ir.CommBufferType.SYMM_MEM
        device = input.get_device()
        if device is not None and device.type == "cuda":
            input = ir.TensorBox(_contiguous(input))
            if comm_lowering.can_realize_as_comm_buffer(input, kind):
                comm_lowering.realize_as_comm_buffer(input, kind, group_name)
        return call(input, reduce_op, group_name)

    lowering.register_lowering(_LOWERED, type_promotion_kind=None)(lower)


def _contiguous(input: ir.TensorBox) -> Any:
    """The buffer that a product is written to, or a new one into which its producer is fused."""
    data = input.data
    whole = isinstance(data, ir.StorageBox) and isinstance(data.data, ir.ExternKernelOut)
    return data if whole else lowering.clone(input).data

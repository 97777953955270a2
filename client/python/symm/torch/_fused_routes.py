"""symm's fused products behind those of torch.ops.symm_mem.

The scaled ops' arguments differ from one release of torch to the next, so they are taken by name.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed._symmetric_memory as symm_mem

_OPS = torch.ops.symm
_ROW_WISE = 1  # The ScalingTypes after it are by block.


def _call(op: Any, named: dict[str, Any]) -> Any:
    names = (argument.name for argument in op.default._schema.arguments)
    return op(**{name: named[name] for name in names if name in named})


def _scaled_reduce_scatter(named: dict[str, Any]) -> Any:
    """The compiler may have flattened A, but the result is cut as if it had not."""
    a, scale, shape = named["A"], named["A_scale"], named["output_shape"]
    if shape is not None:
        named["A"] = a.reshape(*shape[:-1], a.shape[-1])
        if scale.shape[:-1] == a.shape[:-1]:
            named["A_scale"] = scale.reshape(*shape[:-1], scale.shape[-1])
    named["scatter_dim"] = named["orig_scatter_dim"]
    return _call(_OPS.scaled_matmul_reduce_scatter, named)


_ROUTES: dict[str, Callable[[dict[str, Any]], Any]] = {
    "fused_all_gather_matmul": functools.partial(_call, _OPS.all_gather_matmul),
    "fused_all_gather_scaled_matmul": functools.partial(_call, _OPS.all_gather_scaled_matmul),
    "fused_matmul_reduce_scatter": functools.partial(_call, _OPS.matmul_reduce_scatter),
    "fused_scaled_matmul_reduce_scatter": _scaled_reduce_scatter,
}


def _route(name: str, *arguments: object, **options: object) -> Any:
    formals = getattr(torch.ops.symm_mem, name).default._schema.arguments
    named: dict[str, Any] = {
        formal.name: value for formal, value in zip(formals, arguments, strict=False)
    }
    named |= options
    by_block = max(named.get("scaling_type_a", 0), named.get("scaling_type_b", 0)) > _ROW_WISE
    # torch's tests take their reference from its test mode.
    if by_block or symm_mem._is_test_mode:
        return getattr(symm_mem, f"_{name}")(*arguments, **options)
    return _ROUTES[name](named)


@functools.cache
def install() -> torch.library.Library:
    """The routes last as long as the library that it returns, which the cache keeps."""
    library = torch.library.Library("symm_mem", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # Of replacing a kernel.
        for name in _ROUTES:
            for key in ("CPU", "CUDA"):
                library.impl(name, functools.partial(_route, name), key, allow_override=True)
    return library

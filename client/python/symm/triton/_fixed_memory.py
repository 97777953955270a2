"""GPU memory at an address of the caller's choice, which torch cannot give."""

import ctypes
from types import SimpleNamespace

import torch

BYTES = 2 << 20

_PINNED = _ON_DEVICE = 1
_READ_WRITE = 3


def allocate(device: torch.device, address: int) -> torch.Tensor:
    """BYTES of int64 that are never freed. They lie elsewhere if that address is taken."""
    cuda = ctypes.CDLL("libcuda.so.1")
    wide = ctypes.c_uint64

    def call(name: str, *arguments: object) -> None:
        if (result := getattr(cuda, name)(*arguments)) != 0:
            raise RuntimeError(f"symm: {name} failed with CUDA error {result}")

    # CUmemAllocationProp and CUmemAccessDesc.
    properties = (ctypes.c_int32 * 8)(_PINNED, 0, _ON_DEVICE, device.index)
    access = (ctypes.c_int32 * 3)(_ON_DEVICE, device.index, _READ_WRITE)
    memory, start = wide(), wide()
    call("cuMemCreate", ctypes.byref(memory), wide(BYTES), properties, wide(0))
    call("cuMemAddressReserve", ctypes.byref(start), wide(BYTES), wide(0), wide(address), wide(0))
    call("cuMemMap", start, wide(BYTES), wide(0), memory, wide(0))
    call("cuMemSetAccess", start, wide(BYTES), access, wide(1))
    layout = {"shape": (BYTES // 8,), "typestr": "<i8", "data": (start.value, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=device)

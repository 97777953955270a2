"""How a call with no arguments for them finds its group, and a pointer's table.

The directory is a block of device memory whose address is compiled into kernels. That address is
in their cache key, so it is the same in every process. It holds the group's four words, a count
and, from word 8, a row for each buffer and pad: its start, its length, its table and a spare word.
"""

import itertools
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
import triton
import triton.language as tl

from symm.torch._native import shim
from symm.triton import _fixed_memory
from symm.triton._group import require, words
from symm.triton._machine import INTERPRETED

_ADDRESS = tl.constexpr(0x5E00_0000_0000)
_COUNT = tl.constexpr(4)
_FIRST_ROW = tl.constexpr(8)
_ROWS_AT_ONCE = tl.constexpr(128)
_MOST_ROWS = _fixed_memory.BYTES // 32 - 2

Row = tuple[int, int, int]


@triton.jit
def group() -> tl.tensor:
    return words(tl.full((), _ADDRESS, tl.int64))


@triton.jit
def find(pointer: tl.tensor, size_bytes: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Whether the range is symmetric, and its table. Fails the group unless it is, or is empty."""
    address = pointer.to(tl.int64)
    count = tl.load(group() + _COUNT)
    table = tl.cast(0, tl.int64)
    done = tl.cast(0, tl.int64)
    while (table == 0) & (done < count):
        numbers = done + tl.arange(0, _ROWS_AT_ONCE)
        rows = group() + _FIRST_ROW + 4 * numbers
        offset = address - tl.load(rows, numbers < count, 0)
        inside = (offset >= 0) & (offset + size_bytes <= tl.load(rows + 1, numbers < count, 0))
        table = tl.max(tl.where(inside, tl.load(rows + 2, numbers < count, 0), 0))
        done += _ROWS_AT_ONCE
    require(group(), (table != 0) | (size_bytes == 0))
    return table != 0, words(table)


class _Directory:
    """Of the default process group's windows, on one device."""

    def __init__(self, device: torch.device) -> None:
        global _ADDRESS
        self.device = device
        self.members: Any = None
        self._slots: dict[Row, int] = {}
        if device.type == "cuda":
            self._memory = _fixed_memory.allocate(device, _ADDRESS.value)
        else:
            self._memory = torch.zeros(_fixed_memory.BYTES // 8, dtype=torch.int64, device=device)
        if self._memory.data_ptr() != _ADDRESS.value:
            _ADDRESS = tl.constexpr(self._memory.data_ptr())

    def update(self, members: Any) -> None:
        """A row keeps its slot, since kernels on other streams may be reading it."""
        header, listed = members.kernel_view()
        rows = {tuple(row) for row in listed}
        if len(rows) > _MOST_ROWS:
            raise RuntimeError(
                f"symm.triton.nvshmem takes at most {_MOST_ROWS // 2} tensors at once"
            )
        self._slots = {row: slot for row, slot in self._slots.items() if row in rows}
        taken = set(self._slots.values())
        free = (slot for slot in itertools.count() if slot not in taken)
        self._slots.update(zip(rows - self._slots.keys(), free, strict=False))
        image = [(0, 0, 0, 0)] * (max(self._slots.values()) + 1)
        for row, slot in self._slots.items():
            image[slot] = (*row, 0)
        flat = torch.tensor([header, (len(image), 0, 0, 0), *image], device="cpu").flatten()
        with torch.inference_mode():
            self._memory[: len(flat)].copy_(flat)
        self.members = members


_directory: _Directory | None = None


def _update(device: torch.device) -> _Directory:
    global _directory
    _directory = _directory or _Directory(device)
    if _directory.device != device:
        raise RuntimeError(
            f"symm.triton.nvshmem serves one device a process, here {_directory.device}: use "
            f"symm.triton's own calls on {device}"
        )
    _directory.update(shim.MemoryGroup.of(_world(), device))
    return _directory


def _world() -> str:
    return dist.distributed_c10d._get_default_group().group_name


def _device() -> torch.device:
    return torch.device("cpu") if INTERPRETED else torch.device("cuda", torch.cuda.current_device())


def _on_rendezvous(group_name: str, device: torch.device) -> None:
    usable = device == _directory.device if _directory else (device.type == "cpu") == INTERPRETED
    if usable and dist.is_initialized() and group_name == _world():
        _update(device)


def prepare() -> None:
    """Before a launch: raises the group's failure, if it has one.

    If no tensor has had its rendezvous yet, every rank must call it.
    """
    device = _device()
    members = shim.MemoryGroup.of(_world(), device)
    members.check()
    if _directory is not None and _directory.members is members:
        return
    if members.kernel_view()[1]:
        _update(device)
        return
    # Kernels learn of the group from a window.
    symm_mem.set_backend("SYMM")  # type: ignore[arg-type]
    symm_mem.rendezvous(symm_mem.empty(1, device=device), _world())  # type: ignore[arg-type]


shim.set_window_listener(_on_rendezvous)

"""The calls of torch's `_nvshmem_triton`, on symm.

They work on the default process group, and on any tensor or signal pad that has had its rendezvous
with it. Each is made by one whole program. A wait ends when the group fails; the next launch of a
kernel under `requires_nvshmem` then raises.
"""

from typing import Any, TypeVar

import triton
import triton.language as tl

import symm.triton as native
from symm.triton._directory import find, group, prepare
from symm.triton._group import require
from symm.triton._moves import length

CMP_EQ = native.EQUAL
CMP_NE = native.NOT_EQUAL
CMP_GT = native.GREATER
CMP_LE = native.LESS_OR_EQUAL
CMP_LT = native.LESS
CMP_GE = native.GREATER_OR_EQUAL
SIGNAL_SET = tl.constexpr(9)
SIGNAL_ADD = tl.constexpr(10)
TEAM_WORLD = tl.constexpr(0)

_Kernel = TypeVar("_Kernel")


def requires_nvshmem(kernel: _Kernel) -> _Kernel:
    """Goes above `@triton.jit`, on each kernel that makes these calls."""
    hooked: Any = kernel
    if not hasattr(hooked, "add_pre_run_hook"):
        raise TypeError(f"put @requires_nvshmem directly above @triton.jit, not on {type(kernel)}")
    hooked.add_pre_run_hook(lambda *_arguments, **_options: prepare())
    return kernel


def enable_triton(lib_dir: str | None = None) -> dict[str, str]:
    """The older way to the same end. There are no external libraries to pass to a launch."""
    prepare()
    return {}


@triton.jit
def my_pe() -> tl.tensor:
    return native.rank(group())


@triton.jit
def n_pes() -> tl.tensor:
    return native.size(group())


@triton.jit
def put(dest: tl.tensor, source: tl.tensor, nelems: tl.tensor, pe: tl.tensor) -> None:
    symmetric, table = find(dest, length(dest, nelems))
    if symmetric:
        native.put(group(), table, dest, source, nelems, pe)


@triton.jit
def get(dest: tl.tensor, source: tl.tensor, nelems: tl.tensor, pe: tl.tensor) -> None:
    symmetric, table = find(source, length(source, nelems))
    if symmetric:
        native.get(group(), table, dest, source, nelems, pe)


# A get is the program's own loads, so it has finished by the time it returns.
get_nbi = get


@triton.jit
def signal_op(sig_addr: tl.tensor, signal: tl.tensor, sig_op: tl.tensor, pe: tl.tensor) -> None:
    """`sig_op` is SIGNAL_SET or SIGNAL_ADD. torch's examples write them as 0 and 5."""
    asked = tl.cast(sig_op, tl.int32)
    adds = tl.where((asked == SIGNAL_ADD) | (asked == 5), native.ADD, -1)
    op = tl.where((asked == SIGNAL_SET) | (asked == 0), native.SET, adds)
    word = sig_addr.to(tl.pointer_type(tl.int64))
    symmetric, table = find(word, length(word, 1))
    if symmetric:
        native.signal(group(), table, word, signal, op, pe)


@triton.jit
def putmem_signal_block(
    dst: tl.tensor,
    src: tl.tensor,
    size_bytes: tl.tensor,
    signal: tl.tensor,
    sig_val: tl.tensor,
    sig_op: tl.tensor,
    pe: tl.tensor,
) -> None:
    put(dst.to(tl.pointer_type(tl.int8)), src.to(tl.pointer_type(tl.int8)), size_bytes, pe)
    if native.failed(group()) == 0:
        signal_op(signal, sig_val, sig_op, pe)


@triton.jit
def wait_until(ivar: tl.tensor, cmp_op: tl.tensor, cmp_val: tl.tensor) -> tl.tensor:
    """Returns False if the group has failed, as do the calls below."""
    return native.wait_until(group(), ivar, cmp_op, cmp_val)


@triton.jit
def signal_wait_until(signal: tl.tensor, cmp: tl.tensor, cmp_val: tl.tensor) -> tl.tensor:
    return native.wait_until(group(), signal.to(tl.pointer_type(tl.uint64)), cmp, cmp_val)


fence = quiet = native.fence


@triton.jit
def barrier_all() -> tl.tensor:
    return native.barrier(group())


sync_all = barrier_all


@triton.jit
def _table_for(team: tl.tensor, source: tl.tensor, count: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """An empty range may have no table, and needs none."""
    require(group(), tl.cast(team, tl.int32) == TEAM_WORLD)
    symmetric, table = find(source, length(source, count))
    return symmetric & (length(source, count) != 0), table


@triton.jit
def alltoall(
    team: tl.tensor, dest: tl.tensor, source: tl.tensor, nelems_per_pe: tl.tensor
) -> tl.tensor:
    wanted, table = _table_for(team, source, tl.cast(nelems_per_pe, tl.int64) * n_pes())
    if wanted:
        native.all_to_all(group(), table, dest, source, nelems_per_pe)
    return native.failed(group()) == 0


@triton.jit
def broadcast(
    team: tl.tensor, dest: tl.tensor, source: tl.tensor, nelems: tl.tensor, pe_root: tl.tensor
) -> tl.tensor:
    wanted, table = _table_for(team, source, nelems)
    if wanted:
        native.broadcast(group(), table, dest, source, nelems, pe_root)
    return native.failed(group()) == 0


@triton.jit
def reduce(
    team: tl.tensor, dest: tl.tensor, source: tl.tensor, nreduce: tl.tensor, operation: tl.constexpr
) -> tl.tensor:
    wanted, table = _table_for(team, source, nreduce)
    if wanted:
        native.reduce(group(), table, dest, source, nreduce, operation)
    return native.failed(group()) == 0

"""Collectives inside a kernel: one program on each rank makes the same call on the same channel.

`source` is in the table's window, and `to` is anywhere. Each returns False once the group has
failed. Unlike calls on a stream, they cannot tell when ranks pass different arguments.
"""

import triton
import triton.language as tl

from symm.triton._group import is_rank, rank, require, size
from symm.triton._machine import unknown
from symm.triton._moves import copy, length, peer
from symm.triton._waits import barrier

_BLOCK = tl.constexpr(2048)


@triton.jit
def all_to_all(
    group: tl.tensor,
    table: tl.tensor,
    to: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    channel: tl.tensor = 0,
) -> tl.tensor:
    """Part r of `to`, of `count` elements, gets this rank's part of rank r's `source`."""
    tl.static_assert(to.dtype == source.dtype, "pass pointers to one type")
    part = tl.cast(count, tl.int64)
    passed = require(group, part >= 0)
    if passed & barrier(group, channel):
        step = tl.cast(0, tl.int32)
        while step < size(group):
            member = (rank(group) + step) % size(group)
            theirs = peer(group, table, source, member) + rank(group) * part
            copy(to + member * part, theirs, length(to, part))
            step += 1
    return barrier(group, channel)


@triton.jit
def broadcast(
    group: tl.tensor,
    table: tl.tensor,
    to: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    root: tl.tensor,
    channel: tl.tensor = 0,
) -> tl.tensor:
    """Every rank's `to` gets the root's `source`. They may be the same."""
    tl.static_assert(to.dtype == source.dtype, "pass pointers to one type")
    passed = require(group, is_rank(group, root) & (length(to, count) >= 0))
    if passed & barrier(group, channel):
        theirs = peer(group, table, source, root)
        if theirs.to(tl.int64) != to.to(tl.int64):
            copy(to, theirs, length(to, count))
    return barrier(group, channel)


@triton.jit
def _widened(values: tl.tensor) -> tl.tensor:
    if values.dtype.is_floating() and values.dtype.primitive_bitwidth < 32:
        values = values.to(tl.float32)
    return values


@triton.jit
def _combine(a: tl.tensor, b: tl.tensor, op: tl.constexpr) -> tl.tensor:
    if op == "sum":
        result = a + b
    elif op == "prod":
        result = a * b
    elif op == "min":
        result = tl.where((a < b) | (a != a), a, b)
    else:
        tl.static_assert(op == "max", 'the reduction must be "sum", "prod", "min" or "max"')
        result = tl.where((a > b) | (a != a), a, b)
    return result.to(a.dtype)


@triton.jit
def reduce(
    group: tl.tensor,
    table: tl.tensor,
    to: tl.tensor,
    source: tl.tensor,
    count: tl.tensor,
    op: tl.constexpr,
    channel: tl.tensor = 0,
) -> tl.tensor:
    """Every rank's `to` gets all ranks' `source`, combined in rank order. They may be the same.

    `op` is "sum", "prod", "min" or "max". Floats of 8 and 16 bits are combined in fp32.
    """
    tl.static_assert(to.dtype == source.dtype, "pass pointers to one type")
    in_place = to.to(tl.int64) == source.to(tl.int64)
    passed = barrier(group, channel)
    blocks = tl.cast(0, tl.int64)
    end = unknown(count)
    while passed & (blocks * _BLOCK < end):
        at = blocks * _BLOCK + tl.arange(0, _BLOCK)
        result = _widened(tl.load(peer(group, table, source, 0) + at, at < count))
        member = tl.cast(1, tl.int32)
        while member < size(group):
            theirs = tl.load(peer(group, table, source, member) + at, at < count)
            result = _combine(result, _widened(theirs), op)
            member += 1
        if in_place:
            passed = barrier(group, channel)
        tl.store(to + at, result.to(to.dtype.element_ty), at < count)
        blocks += 1
    return barrier(group, channel)

"""Waits that can always end, as in <symm/device/wait.cuh>."""

import triton
import triton.language as tl

from symm.triton._group import abi, board, fail, failed, is_rank, rank, require, size, status_page
from symm.triton._machine import INTERPRETED, all_threads, any_thread, load, now, pause, store

EQUAL = tl.constexpr(0)
NOT_EQUAL = tl.constexpr(1)
GREATER = tl.constexpr(2)
LESS_OR_EQUAL = tl.constexpr(3)
LESS = tl.constexpr(4)
GREATER_OR_EQUAL = tl.constexpr(5)
ANY_RANK = tl.constexpr(-1)
CHANNELS = abi("board.channels")

_EAGER_POLLS = tl.constexpr(1 if INTERPRETED else 256)
_CHECK_INTERVAL_LOG2 = tl.constexpr(20)
_PAGE_LOST = abi("page.lost")
_PAGE_LEFT = abi("page.left")
_PAGE_ABORT = abi("page.abort")
_PAGE_TIMEOUT = abi("page.timeout_ns")
_HEARTBEAT = abi("page.heartbeat")
_LONGEST_BEAT = abi("longest_beat_ns")
_WAITS = abi("page.waits")
_AWAITED_CALLS = abi("page.awaited_calls")
_ARRIVALS = abi("board.arrivals")
_ARRIVALS_STRIDE = abi("board.arrivals_stride")
_BARRIERS = abi("board.barriers")
_LOST = abi("cause.lost")
_LEFT = abi("cause.left")
_LATE = abi("cause.late")
_ABORTED = abi("cause.aborted")
_WAIT_UNTIL = abi("activity.wait_until")
_BARRIER = abi("activity.barrier")


@triton.jit
def _holds(word: tl.tensor, comparison: tl.tensor, value: tl.tensor) -> tl.tensor:
    seen = load(word)
    # A bit for each comparison that holds, by its number.
    bits = tl.where(seen == value, 0b101001, tl.where(seen > value, 0b100110, 0b011010))
    return any_thread(((bits >> comparison) & 1) != 0)


@triton.jit
def _first(ranks: tl.tensor, count: tl.tensor, source: tl.tensor) -> tl.tensor:
    """The first of a set of ranks that is `source`, or that is any rank if that is negative."""
    low = load(ranks)
    high = load(ranks + 1)
    found = tl.cast(-1, tl.int64)
    member = count.to(tl.int64)
    while member > 0:
        member -= 1
        present = ((tl.where(member < 64, low, high) >> (member % 64)) & 1) != 0
        found = tl.where(present & ((source < 0) | (source == member)), member, found)
    return found


@triton.jit
def _reason(group: tl.tensor, source: tl.tensor, waited: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Why the wait must end, or 0, and whose fault that is."""
    page = status_page(group)
    abort = load(page + _PAGE_ABORT)
    lost = _first(page + _PAGE_LOST, size(group), source)
    left = (source >= 0) & (_first(page + _PAGE_LEFT, size(group), source) >= 0)
    late = tl.where(waited > load(page + _PAGE_TIMEOUT), _LATE, 0)
    cause = tl.where(abort != 0, _ABORTED, tl.where(lost >= 0, _LOST, tl.where(left, _LEFT, late)))
    return cause.to(tl.int64), tl.where(abort != 0, abort - 1, tl.where(lost >= 0, lost, source))


@triton.jit(noinline=True)
def _await_slowly(
    group: tl.tensor,
    word: tl.tensor,
    comparison: tl.tensor,
    value: tl.tensor,
    source: tl.tensor,
    activity: tl.tensor,
) -> tl.tensor:
    entry = status_page(group) + 2 * tl.where(source < 0, rank(group), source)
    last = now()
    # Only the time in which the process runs counts.
    waited = tl.cast(0, tl.int64)
    heartbeat = tl.cast(0, tl.int64)
    allowance = tl.cast(_LONGEST_BEAT, tl.int64)
    passed = tl.cast(False, tl.int1)
    waiting = tl.cast(True, tl.int1)
    while waiting:
        pause()
        passed = _holds(word, comparison, value)
        moment = now()
        last = tl.minimum(last, moment)
        waiting = passed == 0
        if all_threads(waiting & ((moment - last) >> _CHECK_INTERVAL_LOG2 != 0)):
            beat = load(status_page(group) + _HEARTBEAT)
            allowance = tl.where(beat != heartbeat, _LONGEST_BEAT, allowance)
            step = tl.minimum(moment - last, allowance)
            allowance -= step
            waited += step
            heartbeat = beat
            last = moment
            store(entry + _AWAITED_CALLS, activity)
            store(entry + _WAITS + 1, waited)
            store(entry + _WAITS, -1)
            cause, culprit = _reason(group, source, waited)
            if all_threads(cause != 0) | failed(group):
                # A rank may have done its part and then gone; that breaks nobody.
                passed = _holds(word, comparison, value)
                waiting = tl.cast(False, tl.int1)
                if passed == 0:
                    fail(group, cause, culprit, source, activity, waited)
    if any_thread(waited != 0):
        store(entry + _WAITS, 0)
    return passed


@triton.jit
def _await(
    group: tl.tensor,
    word: tl.tensor,
    comparison: tl.tensor,
    value: tl.tensor,
    source: tl.tensor,
    activity: tl.tensor,
) -> tl.tensor:
    passed = tl.cast(False, tl.int1)
    polls = tl.cast(0, tl.int32)
    while (passed == 0) & (polls < _EAGER_POLLS):
        passed = _holds(word, comparison, value)
        polls += 1
    if passed == 0:
        passed = _await_slowly(
            group, word, comparison, value, tl.cast(source, tl.int64), tl.cast(activity, tl.int64)
        )
    return passed


@triton.jit
def _usable(group: tl.tensor, condition: tl.tensor) -> tl.tensor:
    """As `require`. A group that has failed only has its report passed on."""
    return require(group, (failed(group) == 0) & condition)


@triton.jit
def wait_until(
    group: tl.tensor,
    word: tl.tensor,
    comparison: tl.tensor,
    value: tl.tensor,
    source: tl.tensor = ANY_RANK,
) -> tl.tensor:
    """Waits until `*word comparison value` holds, for an integer of this rank's.

    Returns False once the group has failed: when `source` has gone or, with none, when any rank has
    died; on an abort; or at the group's deadline.
    """
    kind: tl.constexpr = word.dtype.element_ty
    tl.static_assert(
        kind.is_int() and kind.primitive_bitwidth >= 32, "wait on an integer of 32 or 64 bits"
    )
    how = tl.cast(comparison, tl.int32)
    known = (how >= EQUAL) & (how <= GREATER_OR_EQUAL)
    passed = _usable(
        group, known & (is_rank(group, source) | (tl.cast(source, tl.int64) == ANY_RANK))
    )
    if passed:
        passed = _await(group, word, how, tl.cast(value, kind), source, _WAIT_UNTIL)
    return passed


@triton.jit
def barrier(group: tl.tensor, channel: tl.tensor = 0) -> tl.tensor:
    """Meets one program of each rank, after which each sees the others' earlier writes.

    Programs that meet at the same time each take a channel of their own, below CHANNELS. Returns
    False once the group has failed.
    """
    number = tl.cast(channel, tl.int64)
    passed = _usable(group, (number >= 0) & (number < CHANNELS))
    if passed:
        own = rank(group)
        row = number * _ARRIVALS_STRIDE + _ARRIVALS
        turn = load(board(group, own) + _BARRIERS + number) + 1
        tl.debug_barrier()
        store(board(group, own) + _BARRIERS + number, turn)
        member = tl.cast(0, tl.int32)
        while member < size(group):
            store(board(group, member) + row + own, turn)
            member += 1
        at_least = tl.cast(GREATER_OR_EQUAL, tl.int32)
        while passed & (member > 0):
            member -= 1
            arrival = board(group, own) + row + member
            passed = _await(group, arrival, at_least, turn, member, (number << 32) + _BARRIER)
    return passed

"""The few steps that differ between a GPU and Triton's interpreter.

On a GPU every thread of a program runs its scalar code, and two threads' loads of a word that
others write may differ. So no branch depends on such a load except through `any_thread` or
`all_threads`, and only thread 0 writes.
"""

import time

import triton
import triton.language as tl

INTERPRETED: bool = triton.knobs.runtime.interpret

_IF_FIRST = "{ .reg .pred first; .reg .b32 id; mov.u32 id, %tid.x; setp.eq.u32 first, id, 0; "
_STORE = tl.constexpr(_IF_FIRST + "@first st.release.sys.global.b64 [$1], $2; mov.b32 $0, 0; }")
_ADD = tl.constexpr(_IF_FIRST + "@first red.release.sys.global.add.u64 [$1], $2; mov.b32 $0, 0; }")
_CLAIM = tl.constexpr(
    _IF_FIRST
    + ".reg .b64 was; mov.b64 was, 1; @first atom.acq_rel.sys.global.exch.b64 was, [$1], $2;"
    "setp.eq.u64 first, was, 0; selp.b32 $0, 1, 0, first; }"
)
_ANY = tl.constexpr(
    "{ .reg .pred own, any; setp.ne.u32 own, $1, 0; barrier.red.or.pred any, 0, own;"
    "selp.b32 $0, 1, 0, any; }"
)

if INTERPRETED:

    @triton.jit
    def load(word: tl.tensor) -> tl.tensor:
        return tl.load(word, volatile=True)

    @triton.jit
    def store(word: tl.tensor, value: tl.tensor) -> None:
        tl.atomic_xchg(word, tl.cast(value, tl.int64), sem="release")

    @triton.jit
    def add(word: tl.tensor, value: tl.tensor) -> None:
        tl.atomic_add(word, tl.cast(value, tl.int64), sem="release")

    @triton.jit
    def claim(word: tl.tensor) -> tl.tensor:
        return tl.atomic_xchg(word, 1) == 0

    @triton.jit
    def any_thread(condition: tl.tensor) -> tl.tensor:
        return condition

    @triton.jit
    def fence() -> None:
        pass

    @triton.jit
    def full_fence() -> None:
        pass

    @triton.jit
    def now() -> tl.tensor:
        return tl.full((), time.monotonic_ns(), tl.int64)

    @triton.jit
    def pause() -> None:
        time.sleep(2e-4)

    @triton.jit
    def unknown(count: tl.tensor) -> tl.tensor:
        return tl.cast(count, tl.int64)

    @triton.jit
    def trap() -> None:
        raise RuntimeError("symm: a kernel's group has failed, and nobody has checked it")

else:

    @triton.jit
    def load(word: tl.tensor) -> tl.tensor:
        """Of 32 or 64 bits, with acquire ordering."""
        address = word.to(tl.int64)
        if word.dtype.element_ty.primitive_bitwidth == 64:
            bits = tl.inline_asm_elementwise(
                "ld.acquire.sys.global.b64 $0, [$1];", "=l,l", [address], tl.int64, False, 1
            )
        else:
            bits = tl.inline_asm_elementwise(
                "ld.acquire.sys.global.b32 $0, [$1];", "=r,l", [address], tl.int32, False, 1
            )
        return bits.to(word.dtype.element_ty, bitcast=True)

    @triton.jit
    def _write(code: tl.constexpr, word: tl.tensor, value: tl.tensor) -> tl.tensor:
        operands = [word.to(tl.int64), tl.cast(value, tl.int64)]
        return tl.inline_asm_elementwise(code, "=r,l,l", operands, tl.int32, False, 1)

    @triton.jit
    def store(word: tl.tensor, value: tl.tensor) -> None:
        """Of 64 bits, with release ordering."""
        _write(_STORE, word, value)

    @triton.jit
    def add(word: tl.tensor, value: tl.tensor) -> None:
        _write(_ADD, word, value)

    @triton.jit
    def any_thread(condition: tl.tensor) -> tl.tensor:
        """The same in every thread. It is a barrier too."""
        flag = condition.to(tl.int32)
        return tl.inline_asm_elementwise(_ANY, "=r,r", [flag], tl.int32, False, 1) != 0

    @triton.jit
    def claim(word: tl.tensor) -> tl.tensor:
        """True for the first program that asks."""
        return any_thread(_write(_CLAIM, word, 1) != 0)

    @triton.jit
    def _run(code: tl.constexpr) -> None:
        tl.inline_asm_elementwise(code + " mov.b32 $0, 0;", "=r", [], tl.int32, False, 1)

    @triton.jit
    def fence() -> None:
        """Every peer sees this program's earlier writes before its later ones."""
        _run("fence.acq_rel.sys;")
        tl.debug_barrier()

    @triton.jit
    def full_fence() -> None:
        """Also keeps a later load from passing an earlier store."""
        _run("fence.sc.sys;")

    @triton.jit
    def now() -> tl.tensor:
        return tl.inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", [], tl.int64, False, 1)

    @triton.jit
    def pause() -> None:
        _run("nanosleep.u32 100;")

    @triton.jit
    def unknown(count: tl.tensor) -> tl.tensor:
        """Hides a constant: Triton 3.6 crashes on a `while` that it knows will never run."""
        wide = tl.cast(count, tl.int64)
        return tl.inline_asm_elementwise("mov.b64 $0, $1;", "=l,l", [wide], tl.int64, True, 1)

    @triton.jit
    def trap() -> None:
        """By a store to address 0, for the reason that <symm/device/primitives.cuh> gives."""
        fence()
        _write(_STORE, tl.cast(0, tl.int64), 0)
        fence()


@triton.jit
def all_threads(condition: tl.tensor) -> tl.tensor:
    return any_thread(condition == 0) == 0

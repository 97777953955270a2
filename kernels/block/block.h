// The primitives that every algorithm is written over. kernels/cuda/block.cuh binds them to PTX;
// kernels/host/block.h binds them to one CPU thread. A `Block` has:
//
//   index(), count()           this block, and how many the call has on each rank
//   ForEach(n, f)              f(i) for each i < n, spread over the block's threads
//   InFirstThread(f), InLastThread(f)   f(), in one of them
//   InLastThreadAfterAll(f)    the same once every thread has called it. Only the last warp waits.
//   InOneLane(f)               f(), in one at least of a warp's threads that call it
//   Together(f)                f(first, stride), from threads that between them take items first,
//                              first + stride, ... and so cover a range
//   ForEachRow(n, f)           f(row, first, stride): the same for each row < n, in whole warps
//   ForEachRow<n>(f)           the same in a block that has a warp for each
//   ForEachThread(n, f)        f(thread, slot) in each of the block's n threads. A Held array keeps
//                              the thread's values at that slot from one such loop to the next.
//   InSpareWarp(f)             f() in the warp that the loops above use last
//   ForEachLane(n, f)          f(i) for each i < n, spread over the calling warp
//   ForEachInIdleWarp(n, f)    the same for n <= 32 in the warp before the spare one, which has no
//                              data unless the block is full
//   Sum(x, partials)           x summed over the block, which waits for its threads. `partials` is
//                              SYMM_SHARED, and in use until they next meet.
//   Any(b)                     waits for the block's threads; true if b held for any of them
//
// and these static members, in which every atomic access has system scope:
//
//   Load<T>, Store             plain data, aligned to its size
//   LoadOnce, StoreOnce        a Vector that the cache need not keep
//   LoadShared                 an address that is SYMM_SHARED, read afresh to spare two registers
//   LoadEarlier                a word as the stream's earlier work left it, or later
//   Prefetch                   starts whole Vectors on their way into the cache, or does nothing
//   LoadRelaxed, LoadAcquire, StoreRelaxed, StoreRelease     one atomic word
//   LoadLine, StoreLine        two relaxed atomic words, in no order
//   LoadByte, StoreByte        one relaxed atomic byte
//   Notify, Observe            a flag that publishes none of this kernel's writes: it says that
//                              earlier kernels have ended, or that this one's loads have returned
//   StoreReleaseUnless(word, value, veto)   stores only if *veto is still 0; says whether it did
//   Add(word, n)               atomically. The word is this rank's, unless links have atomics.
//   Claim(word)                on this rank's own word. It is true for the first caller only.
//   IncrementInFirstLane(word) adds 1, once for the warp. FromFirstLane gives all the old value.
//   AnyInWarp(b), SumInWarp(x) over 32 threads, which must all call it
//   SumToWarp(sums, thread, x) in ForEachThread: leaves each warp's sum in the SYMM_SHARED `sums`
//   SumOfFew(sums, n)          of at most 32 of those, in a whole warp
//   MaxInLanes<n>(slot, f)     in ForEachThread: the largest f(slot) of the n aligned neighbours,
//                              which all call it. f reads what an earlier loop has left.
//   AddShared(word, n)         atomically, to a word that is SYMM_SHARED
//   Widen<type>, Narrow<type>  two 16-bit floats to and from fp32, rounding to nearest even
//   AddPairs<type>             on a GPU: two and two of those, with the bits of adding in fp32
//   AddSquare(sum, x)          rounding once or twice
//   InverseRoot(x)             to within a few ulp
//   Divide(a, b)               a / b, quickly, for a below 2^20
//   Settled(x)                 x, worked out by now and not just before its use
//   CallAside<f>(arguments)    calls a SYMM_COLD function that saves the registers it needs itself
//   Now(), Pause(polls), AliasFence()
//   MultimemSum(type, address), MultimemStore     on a multicast address
//   AwaitPredecessor()         until then, earlier work on the stream may still be running
//   AdmitSuccessor()           later work may take its place on the GPU, and wait there
//   kLean, kMostDepth, kOneChunk      see Lean, below. Plain is the block without it.
//   kHasClusters               whether it has Cluster<T>, as in kernels/cuda/cluster.cuh
//   kNarrowsToFloat8           whether it has NarrowToFloat8<type>, for two values; it saturates
//   kOneThread                 whether the block is one thread; if so it also has CopyBytes
//   kEagerPolls, kCheckIntervalLog2   when a wait takes the slow path; how often it looks up
//
// The sums take any type of 4 or 8 bytes that has +. A variable declared SYMM_SHARED is one for the
// whole block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <symm/device/primitives.cuh>

#include "kernels/layout.h"

#ifdef __CUDACC__
#define SYMM_INLINE __device__ __forceinline__
#define SYMM_COLD __device__ __noinline__
#define SYMM_SHARED __shared__
#else
#define SYMM_INLINE inline
#define SYMM_COLD __attribute__((noinline))
#define SYMM_SHARED
#endif

namespace symm::kernels {

template <int kCount>
struct alignas(kCount * 4) Words {
  uint32_t at[kCount];
};
using Vector = Words<4>;

struct alignas(16) Line {
  uint64_t first;
  uint64_t second;
};

struct FloatPair {
  float low;
  float high;
};

// The block of a kernel for the common case: at most 8 ranks, and aligned memory in whole vectors.
// A short call's time goes on its instructions, so such a kernel has none for other cases.
template <typename Block, int kDepth, bool kSingle>
struct Lean : Block {
  static constexpr bool kLean = true;
  static constexpr int kMostDepth = kDepth;   // Of the vectors that a thread takes at once.
  static constexpr bool kOneChunk = kSingle;  // Whether a block has only one chunk.

  SYMM_INLINE explicit Lean(const Block& block) : Block(block) {}

  // Here they only ever run over the ranks.
  template <typename F>
  SYMM_INLINE void ForEach(uint32_t n, F f) const {
    Block::template ForEach<true>(n, f);
  }
  template <typename F>
  SYMM_INLINE void ForEachLane(uint32_t n, F f) const {
    Block::template ForEachLane<true>(n, f);
  }
};

// On a GPU, registers.
template <typename Block, typename T>
using Held = T[Block::kOneThread ? kMaxThreads : 1];

template <typename T>
SYMM_INLINE constexpr T Min(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
SYMM_INLINE constexpr T Max(T a, T b) {
  return a < b ? b : a;
}

// f(i) for each i below `count`, which is at most kMost. Arrays indexed by i stay in registers.
template <int kMost, typename F>
SYMM_INLINE void Unrolled(int count, F f) {
  SYMM_UNROLL
  for (int i = 0; i < kMost; ++i) {
    if (i < count) f(i);
  }
}

// The same, but a kMost of 0 sets no limit.
template <int kMost, typename F>
SYMM_INLINE void UpTo(int count, F f) {
  if constexpr (kMost != 0) {
    Unrolled<kMost>(count, f);
  } else {
    SYMM_NO_UNROLL
    for (int i = 0; i < count; ++i) f(i);
  }
}

// use(at, load(at)) for first, first + stride, ..., those below `end`, with kDepth loads in flight.
template <int kDepth, typename Load, typename Use>
SYMM_INLINE void InBatches(uint32_t first, uint32_t stride, uint32_t end, Load load, Use use) {
  SYMM_NO_UNROLL
  for (; first < end; first += kDepth * stride) {
    const auto each = [&](auto f) {
      Unrolled<kDepth>(kDepth, [&](int d) {
        if (d == 0 || first + stride * d < end) f(d, first + stride * d);
      });
    };
    decltype(load(first)) loaded[kDepth] = {};
    each([&](int d, uint32_t at) { loaded[d] = load(at); });
    each([&](int d, uint32_t at) { use(at, loaded[d]); });
  }
}

// How much of [at, at + most) lies below `end`.
SYMM_INLINE uint32_t Clip(uint64_t at, uint32_t most, uint64_t end) {
  return at < end ? static_cast<uint32_t>(Min<uint64_t>(most, end - at)) : 0;
}

// Rounds up to a power of two.
template <uint32_t kUnit>
SYMM_INLINE uint32_t Padded(uint32_t bytes) {
  return (bytes + kUnit - 1) & ~(kUnit - 1);
}

}  // namespace symm::kernels

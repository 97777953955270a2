// The primitives that every algorithm is written over. kernels/cuda/block.cuh binds them to PTX;
// kernels/host/block.h binds them to one CPU thread. A `Block` has:
//
//   index(), count()           this block, and how many the call has on each rank
//   ForEach(n, f)              f(i) for each i < n, spread over the block's threads
//   ForEachSpare(n, f)         the same, starting from the threads that ForEach uses last
//   ForEachBatch<k>(n, f)      f(i, stride), which handles i, i + stride, ... (k items, those < n)
//   ForEachRow(n, f)           f(row, first, stride) for each row < n, from threads that between
//                              them take columns first, first + stride, ... and so cover the row
//   ForEachHeld<k>(n, f)       f(i, slot) for each i < n, at most k a thread. A Held array keeps an
//                              item's value at that slot from one such loop to the next.
//   ForEachThread(n, f)        ForEachHeld<1>, where the block has exactly n threads
//   ForEachLane(n, f)          f(i) for each i < n, at most 32, in every warp
//   Sum<full>(x, partials)     x summed over the block, which waits for its threads. `partials` is
//                              SYMM_SHARED, and in use until they next meet. A full block has
//                              kWidth.
//   Any(b)                     waits for the block's threads; true if b held for any of them
//
// and these static members, in which every atomic access has system scope:
//
//   Load<T>, Store             plain data, aligned to its size
//   LoadOnce, StoreOnce        a Vector that the cache need not keep
//   Prefetch                   starts whole Vectors on their way into the cache, or does nothing
//   LoadRelaxed, LoadAcquire, StoreRelaxed, StoreRelease     one atomic word
//   BeginRelease, StoreReleased   together a StoreRelease, of any number of words
//   LoadLine, StoreLine        two relaxed atomic words, in no order
//   StoreReleaseUnless(word, value, veto)   stores only if *veto is still 0; says whether it did
//   Claim(word)                true for the first caller only; the word is this rank's own
//   Widen<type>, Narrow<type>  two 16-bit floats to and from fp32, rounding to nearest even
//   AddPairs<type>             on a GPU: two and two of those, with the bits of adding in fp32
//   AddSquare(sum, x)          rounding once or twice
//   Settled(x)                 x, worked out by now and not just before its use
//   SumInWarp(x)               x summed over 32 threads, which must all call it
//   AddShared(word, n)         atomically, to a word that is SYMM_SHARED
//   InverseRoot(x)             to within a few ulp
//   Now(), Pause(polls), AliasFence()
//   MultimemSum(type, address), MultimemStore, MultimemSignal     on a multicast address
//   AwaitPredecessor()         until then, earlier work on the stream may still be running
//   AdmitSuccessor()           later work may take its place on the GPU, and wait there
//   kWidth                     its threads at most; for one CPU thread, those that it stands for
//   kHasClusters               whether it has Cluster, as in kernels/cuda/cluster.cuh
//   kRoominess                 its registers a thread, over those of a block of kMaxThreads
//   kNarrowsToFloat8           whether it has NarrowToFloat8<type>, for two values; it saturates
//   kOneThread                 whether the block is one thread; if so it also has CopyBytes
//   kEagerPolls, kCheckIntervalLog2   when a wait takes the slow path; how often it looks up
//
// A variable declared SYMM_SHARED is one for the whole block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <symm/device/primitives.cuh>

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

// Threads in a CUDA block, at most. Two such blocks always fit on a multiprocessor.
inline constexpr uint32_t kMaxThreads = 512;
// The norm's kernels, but for those of window_norm.h. They hold data across their waits, and with
// half the threads they have the registers to.
inline constexpr uint32_t kNormThreads = kMaxThreads / 2;
// Any GPU with clusters allows this many, or as many as its multiprocessors. No grid has more.
inline constexpr uint32_t kMaxClusterBlocks = 8;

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

// On a GPU, registers.
template <typename Block, int kEach>
inline constexpr int kHeldSlots = Block::kOneThread ? kEach * Block::kWidth : kEach;
template <typename Block, typename T, int kEach>
using Held = T[kHeldSlots<Block, kEach>];

template <typename T>
SYMM_INLINE T Min(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
SYMM_INLINE T Max(T a, T b) {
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

// Calls f(first, count) for runs of up to kMost of first, first + stride, ..., those below `end`.
template <int kMost, typename F>
SYMM_INLINE void InBatches(uint32_t first, uint32_t stride, uint32_t end, F f) {
  SYMM_NO_UNROLL
  for (; first < end; first += kMost * stride) {
    int count = 0;
    Unrolled<kMost>(kMost, [&](int i) { count += first + stride * i < end ? 1 : 0; });
    f(first, count);
  }
}

// The widest of 16, 4 and 1 that divides `bits`, the bitwise or of some addresses and lengths.
constexpr uint8_t AlignmentOf(uint64_t bits) {
  if (bits % 16 == 0) return 16;
  return bits % 4 == 0 ? 4 : 1;
}

// How much of [at, at + most) lies below `end`.
SYMM_INLINE uint64_t Clip(uint64_t at, uint64_t most, uint64_t end) {
  return at < end ? Min(most, end - at) : 0;
}

}  // namespace symm::kernels

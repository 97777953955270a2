// The primitives of kernels/collectives/block.h on a GPU.
#pragma once

#include <symm/device/multimem.cuh>
#include <type_traits>

#include "kernels/collectives/block.h"
#include "kernels/cuda/cluster.cuh"
#include "proto/abi/fingerprint.h"

namespace symm::kernels {

template <uint32_t kThreads>
class CudaBlock : public device::detail::Primitives {
 public:
  static constexpr bool kOneThread = false;
  static constexpr int kRoominess = kMaxThreads / kThreads;
  static constexpr uint32_t kWidth = kThreads;
#if __CUDA_ARCH__ >= 900
  static constexpr bool kHasClusters = true;
#else
  static constexpr bool kHasClusters = false;
#endif
  using Cluster = CudaCluster<CudaBlock, kThreads / 32>;
#if __CUDA_ARCH__ >= 890
  static constexpr bool kNarrowsToFloat8 = true;
#else
  static constexpr bool kNarrowsToFloat8 = false;
#endif

  SYMM_INLINE uint32_t index() const { return blockIdx.x; }
  SYMM_INLINE uint32_t count() const { return gridDim.x; }

  template <typename F>
  SYMM_INLINE void ForEach(uint32_t n, F f) const {
    SYMM_NO_UNROLL
    for (uint32_t i = threadIdx.x; i < n; i += blockDim.x) f(i);
  }

  template <typename F>
  SYMM_INLINE void ForEachSpare(uint32_t n, F f) const {
    SYMM_NO_UNROLL
    for (uint32_t i = blockDim.x - 1 - threadIdx.x; i < n; i += blockDim.x) f(i);
  }

  // A constant stride saves registers, so the block must have kThreads threads, or at least n.
  template <int kBatch, typename F>
  SYMM_INLINE void ForEachBatch(uint64_t n, F f) const {
    SYMM_NO_UNROLL
    for (uint64_t i = threadIdx.x; i < n; i += uint64_t{kBatch} * kThreads) f(i, kThreads);
  }

  // Whole warps stay with one row, so its addresses are worked out once.
  template <typename F>
  SYMM_INLINE void ForEachRow(uint32_t rows, F f) const {
    if (rows == 0) return;
    const uint32_t warps = blockDim.x / 32;
    const uint32_t each = Max(warps / rows, 1U);
    SYMM_NO_UNROLL
    for (uint32_t warp = threadIdx.x / 32; warp < rows * each; warp += warps) {
      f(static_cast<int>(warp / each), warp % each * 32 + threadIdx.x % 32, each * 32);
    }
  }

  // As with batches, the block must have kThreads threads, or at least n.
  template <int kEach, typename F>
  SYMM_INLINE void ForEachHeld(uint32_t n, F f) const {
    SYMM_UNROLL
    for (int slot = 0; slot < kEach; ++slot) {
      const uint32_t i = threadIdx.x + slot * kThreads;
      if (i < n) f(i, slot);
    }
  }

  template <typename F>
  SYMM_INLINE void ForEachThread(uint32_t /*n*/, F f) const {
    f(threadIdx.x, 0);
  }

  template <typename F>
  SYMM_INLINE void ForEachLane(uint32_t n, F f) const {
    if (threadIdx.x % 32 < n) f(threadIdx.x % 32);
  }

  template <bool kFull>
  SYMM_INLINE float Sum(float value, float* partials) const {
    partials[threadIdx.x / 32] = SumInWarp(value);
    __syncthreads();
    value = 0;
    Unrolled<kThreads / 32>((kFull ? kThreads : blockDim.x) / 32,
                            [&](int warp) { value += partials[warp]; });
    return value;
  }

  SYMM_INLINE bool Any(bool value) const { return __syncthreads_or(value ? 1 : 0) != 0; }

  template <typename T>
  SYMM_INLINE static T Load(const void* from) {
    __builtin_assume(__isGlobal(from));
    return __builtin_bit_cast(T, *static_cast<const Native<sizeof(T)>*>(from));
  }

  SYMM_INLINE static Vector LoadOnce(const void* from) {
    Vector value{};
    asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.at[0]), "=r"(value.at[1]), "=r"(value.at[2]), "=r"(value.at[3])
                 : "l"(from)
                 : "memory");
    return value;
  }

  SYMM_INLINE static void Prefetch([[maybe_unused]] const void* from,
                                   [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(from), "r"(bytes));
#endif
  }

  SYMM_INLINE static void StoreOnce(void* to, const Vector& value) {
    asm volatile("st.global.cs.v4.u32 [%4], {%0, %1, %2, %3};"
                 :
                 : "r"(value.at[0]), "r"(value.at[1]), "r"(value.at[2]), "r"(value.at[3]), "l"(to)
                 : "memory");
  }

  template <typename T>
  SYMM_INLINE static void Store(void* to, const T& value) {
    __builtin_assume(__isGlobal(to));
    *static_cast<Native<sizeof(T)>*>(to) = __builtin_bit_cast(Native<sizeof(T)>, value);
  }

  SYMM_INLINE static void BeginRelease() { Fence(); }
  SYMM_INLINE static void StoreReleased(uint64_t* word, uint64_t value) {
    StoreRelaxed(word, value);
  }

  // The load's latency hides behind the fence's.
  SYMM_INLINE static bool StoreReleaseUnless(uint64_t* word, uint64_t value, const uint64_t* veto) {
    const uint64_t vetoed = LoadRelaxed(veto);
    Fence();
    if (vetoed == 0) StoreRelaxed(word, value);
    return vetoed == 0;
  }

  SYMM_INLINE static Line LoadLine(const Line* line) {
    Line value{};
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(value.first), "=l"(value.second)
                 : "l"(line)
                 : "memory");
    return value;
  }

  SYMM_INLINE static void StoreLine(Line* line, Line value) {
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(line), "l"(value.first), "l"(value.second)
                 : "memory");
  }

  SYMM_INLINE static Vector MultimemSum(abi::DataType type, const void* multicast) {
    using device::MultimemType;
    if (type == abi::DataType::kFloat32) {
      return __builtin_bit_cast(Vector, device::MultimemLoadSum<MultimemType::kFloat32>(multicast));
    }
    return __builtin_bit_cast(Vector,
                              type == abi::DataType::kFloat16
                                  ? device::MultimemLoadSum<MultimemType::kFloat16>(multicast)
                                  : device::MultimemLoadSum<MultimemType::kBfloat16>(multicast));
  }
  SYMM_INLINE static void MultimemStore(void* multicast, const Vector& value) {
    device::MultimemStore(multicast, __builtin_bit_cast(uint4, value));
  }
  SYMM_INLINE static void MultimemSignal(uint64_t* multicast, uint64_t value) {
    device::MultimemSignal(multicast, value);
  }

  template <abi::DataType kType>
  SYMM_INLINE static FloatPair Widen(uint32_t word) {
    FloatPair pair{};
    if constexpr (kType == abi::DataType::kBfloat16) {
      pair = {__uint_as_float(word << 16), __uint_as_float(word & 0xffff'0000)};
    } else {
      asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
          "  cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
          : "=f"(pair.low), "=f"(pair.high)
          : "r"(word));
    }
    return pair;
  }

  template <abi::DataType kType>
  SYMM_INLINE static uint32_t Narrow(FloatPair pair) {
    uint32_t word = 0;
    // NOLINTNEXTLINE(bugprone-branch-clone): it cannot see into asm.
    if constexpr (kType == abi::DataType::kBfloat16) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair.high), "f"(pair.low));
    } else {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair.high), "f"(pair.low));
    }
    return word;
  }

  template <abi::DataType kType>
  SYMM_INLINE static uint32_t NarrowToFloat8(FloatPair pair) {
    uint16_t bits = 0;
    // NOLINTNEXTLINE(bugprone-branch-clone): it cannot see into asm.
    if constexpr (kType == abi::DataType::kFloat8E4M3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(pair.high), "f"(pair.low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bits) : "f"(pair.high), "f"(pair.low));
    }
    return bits;
  }

  // fp32 has over twice their digits, so a sum rounded by way of it is the sum rounded once. sm_80
  // adds bfloat16 only as part of a product.
  template <abi::DataType kType>
  SYMM_INLINE static uint32_t AddPairs(uint32_t a, uint32_t b) {
    uint32_t sum = 0;
    // NOLINTNEXTLINE(bugprone-branch-clone): it cannot see into asm.
    if constexpr (kType == abi::DataType::kBfloat16) {
      asm("fma.rn.bf16x2 %0, %1, %3, %2;" : "=r"(sum) : "r"(a), "r"(b), "r"(0x3f80'3f80));
    } else {
      asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    }
    return sum;
  }

  SYMM_INLINE static float AddSquare(float sum, float value) { return fmaf(value, value, sum); }

  template <typename T>
  SYMM_INLINE static T Settled(T value) {
    // NOLINTNEXTLINE(bugprone-branch-clone): it cannot see into asm.
    if constexpr (sizeof(T) == 8) {
      asm volatile("" : "+l"(value));
    } else {
      asm volatile("" : "+r"(value));
    }
    return value;
  }

  SYMM_INLINE static float InverseRoot(float value) { return rsqrtf(value); }
  SYMM_INLINE static float SumInWarp(float value) {
    SYMM_UNROLL
    for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0U, value, lanes);
    return value;
  }
  SYMM_INLINE static void AddShared(uint32_t* word, uint32_t value) { atomicAdd(word, value); }

  SYMM_INLINE static void AwaitPredecessor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
  }

  // Call it only after hearing from each peer's block. Any sooner, a successor could take the room
  // that one of those blocks needs, and wait there for us.
  SYMM_INLINE static void AdmitSuccessor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
  }

 private:
  // The type that the compiler moves with one instruction.
  template <size_t kBytes>
  using Native = std::conditional_t<
      kBytes == 16, uint4,
      std::conditional_t<kBytes == 8, uint2,
                         std::conditional_t<kBytes == 4, uint32_t,
                                            std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;
};

}  // namespace symm::kernels

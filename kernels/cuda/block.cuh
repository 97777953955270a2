// The primitives of kernels/block/block.h on a GPU.
#pragma once

#include <symm/device/multimem.cuh>
#include <type_traits>

#include "kernels/arguments.h"
#include "kernels/block/block.h"
#include "kernels/cuda/cluster.cuh"
#include "proto/abi/fingerprint.h"

namespace symm::kernels {

class CudaBlock : public device::detail::Primitives {
 public:
  static constexpr bool kOneThread = false;
  static constexpr bool kLean = false;
  static constexpr bool kOneChunk = false;
  static constexpr int kMostDepth = 8;
#if __CUDA_ARCH__ >= 900
  static constexpr bool kHasClusters = true;
#else
  static constexpr bool kHasClusters = false;
#endif
  using Plain = CudaBlock;
  template <typename T>
  using Cluster = CudaCluster<CudaBlock, T>;
#if __CUDA_ARCH__ >= 890
  static constexpr bool kNarrowsToFloat8 = true;
#else
  static constexpr bool kNarrowsToFloat8 = false;
#endif

  SYMM_INLINE CudaBlock(uint32_t index, uint32_t count) : index_(index), count_(count) {}

  SYMM_INLINE uint32_t index() const { return index_; }
  SYMM_INLINE uint32_t count() const { return count_; }

  // With kFew, no thread takes two.
  template <bool kFew = false, typename F>
  SYMM_INLINE void ForEach(uint32_t n, F f) const {
    SYMM_NO_UNROLL
    for (uint32_t i = threadIdx.x; i < n; i = kFew ? n : i + blockDim.x) f(i);
  }

  template <typename F>
  SYMM_INLINE void InFirstThread(F f) const {
    if (threadIdx.x == 0) f();
  }

  template <typename F>
  SYMM_INLINE void InLastThread(F f) const {
    if (threadIdx.x == blockDim.x - 1) f();
  }

  template <typename F>
  SYMM_INLINE void InLastThreadAfterAll(F f) const {
    if (threadIdx.x < blockDim.x - 32) {
      asm volatile("barrier.arrive 1, %0;" : : "r"(blockDim.x) : "memory");
    } else {
      asm volatile("barrier.sync 1, %0;" : : "r"(blockDim.x) : "memory");
      InLastThread(f);
    }
  }

  template <typename F>
  SYMM_INLINE void InOneLane(F f) const {
    if ((__activemask() & ((1U << Lane()) - 1)) == 0) f();
  }

  // It reads the thread's index afresh, which would otherwise stay in a register across the waits.
  template <typename F>
  SYMM_INLINE void ForEachInIdleWarp(uint32_t n, F f) const {
    uint32_t thread = 0;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    const uint32_t i = thread - (blockDim.x - 64);
    if (i < n) f(i);
  }

  template <typename F>
  SYMM_INLINE void Together(F f) const {
    f(threadIdx.x, blockDim.x);
  }

  // Whole warps stay with one row, so its addresses are worked out once.
  template <typename F>
  SYMM_INLINE void ForEachRow(uint32_t rows, F f) const {
    if (rows == 0) return;
    const uint32_t warps = blockDim.x / 32;
    const uint32_t each = Max(Divide(warps, rows), 1U);
    SYMM_NO_UNROLL
    for (uint32_t warp = threadIdx.x / 32; warp < rows * each; warp += warps) {
      const uint32_t row = Divide(warp, each);
      f(static_cast<int>(row), (warp - row * each) * 32 + Lane(), each * 32);
    }
  }

  // The same for a constant number of rows, of which each has a warp at least.
  template <uint32_t kRows, typename F>
  SYMM_INLINE void ForEachRow(F f) const {
    const uint32_t warp = threadIdx.x / 32;
    const uint32_t each = blockDim.x / (32 * kRows);
    if (kRows == 1 || warp / kRows < each)
      f(static_cast<int>(warp % kRows), warp / kRows * 32 + Lane(), each * 32);
  }

  template <typename F>
  SYMM_INLINE void ForEachThread(uint32_t /*n*/, F f) const {
    f(threadIdx.x, 0);
  }

  template <typename F>
  SYMM_INLINE void InSpareWarp(F f) const {
    if (threadIdx.x >= blockDim.x - 32) f();
  }

  template <bool kFew = false, typename F>
  SYMM_INLINE void ForEachLane(uint32_t n, F f) const {
    SYMM_NO_UNROLL
    for (uint32_t i = Lane(); i < n; i = kFew ? n : i + 32) f(i);
  }

  template <typename T>
  SYMM_INLINE T Sum(T value, T* partials) const {
    SumToWarp(partials, threadIdx.x, value);
    __syncthreads();
    return SumOfFew(partials, blockDim.x / 32);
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

  SYMM_INLINE static std::byte* LoadShared(std::byte* const* address) {
    std::byte* value = nullptr;
    asm volatile(
        "ld.shared.u64 %0, [%1];"
        : "=l"(value)
        : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(static_cast<const void*>(address))))
        : "memory");
    return value;
  }

  // It goes through L1, so that a word which every thread reads is asked of L2 once for each block.
  SYMM_INLINE static uint64_t LoadEarlier(const uint64_t* word) {
    uint64_t value = 0;
    asm volatile("ld.global.ca.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
  }

  SYMM_INLINE static void Notify(uint64_t* word, uint64_t value) { StoreRelaxed(word, value); }
  SYMM_INLINE static uint64_t Observe(const uint64_t* word) { return LoadRelaxed(word); }

  // The load's latency hides behind the fence's.
  SYMM_INLINE static bool StoreReleaseUnless(uint64_t* word, uint64_t value, const uint64_t* veto) {
    const uint64_t vetoed = LoadRelaxed(veto);
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.release.sys;" : : : "memory");
#else
    Fence();
#endif
    if (vetoed == 0) StoreRelaxed(word, value);
    return vetoed == 0;
  }

  SYMM_INLINE static void Add(uint64_t* word, uint64_t value) {
    asm volatile("red.relaxed.sys.global.add.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
  }

  // Given one address for the whole warp, the assembler would add code that waits for the result.
  SYMM_INLINE static uint64_t IncrementInFirstLane(uint64_t* word) {
    uint64_t old = 0;
    asm volatile(
        "{ .reg .pred first; setp.eq.u32 first, %2, 0;"
        "  @first atom.relaxed.sys.global.add.u64 %0, [%1], 1; }"
        : "+l"(old)
        : "l"(word + Lane()), "r"(Lane())
        : "memory");
    return old;
  }
  SYMM_INLINE static uint64_t FromFirstLane(uint64_t value) { return __shfl_sync(~0U, value, 0); }

  SYMM_INLINE static uint32_t LoadByte(const uint8_t* byte) {
    uint32_t value = 0;
    asm volatile("ld.relaxed.sys.global.u8 %0, [%1];" : "=r"(value) : "l"(byte) : "memory");
    return value;
  }

  SYMM_INLINE static void StoreByte(uint8_t* byte, uint32_t value) {
    asm volatile("st.relaxed.sys.global.u8 [%0], %1;" : : "l"(byte), "r"(value) : "memory");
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
  template <typename T>
  SYMM_INLINE static T SumInWarp(T value) {
    SYMM_UNROLL
    for (int lanes = 16; lanes > 0; lanes /= 2) {
      auto words = __builtin_bit_cast(Words<sizeof(T) / 4>, value);
      for (uint32_t& word : words.at) word = __shfl_xor_sync(~0U, word, lanes);
      value = value + __builtin_bit_cast(T, words);
    }
    return value;
  }
  template <typename T>
  SYMM_INLINE static void SumToWarp(T* sums, uint32_t thread, T value) {
    sums[thread / 32] = SumInWarp(value);
  }
  template <typename T>
  SYMM_INLINE static T SumOfFew(const T* sums, uint32_t count) {
    return SumInWarp(Lane() < count ? sums[Lane()] : T{});
  }
  template <uint32_t kLanes, typename F>
  SYMM_INLINE static float MaxInLanes(int slot, F value_of) {
    const uint32_t mask = ~0U >> (32 - kLanes) << Lane() / kLanes * kLanes;
    float value = value_of(slot);
    SYMM_UNROLL
    for (int lanes = kLanes / 2; lanes > 0; lanes /= 2)
      value = fmaxf(value, __shfl_xor_sync(mask, value, lanes));
    return value;
  }
  SYMM_INLINE static bool AnyInWarp(bool value) { return __any_sync(~0U, value ? 1 : 0) != 0; }

  // The half keeps the reciprocal's error from reaching a whole number.
  SYMM_INLINE static uint32_t Divide(uint32_t a, uint32_t b) {
    float inverse = 0;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(static_cast<float>(b)));
    return static_cast<uint32_t>((static_cast<float>(a) + 0.5F) * inverse);
  }

  SYMM_INLINE static void AddShared(uint32_t* word, uint32_t value) { atomicAdd(word, value); }

  // The compiler gives a function that it can see whatever registers it likes, and spills the
  // caller's values for their whole life. One called through a pointer keeps to the ABI, and is
  // compiled once for all kernels.
  template <auto kFunction, typename... Arguments>
  SYMM_INLINE static auto CallAside(const CallArguments& call, Arguments... arguments) {
    return Settled(kFunction)(call, arguments...);
  }

  SYMM_INLINE static void AwaitPredecessor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
  }

  SYMM_INLINE static void AdmitSuccessor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
  }

 private:
  SYMM_INLINE static uint32_t Lane() { return threadIdx.x % 32; }

  // The type that the compiler moves with one instruction.
  template <size_t kBytes>
  using Native = std::conditional_t<
      kBytes == 16, uint4,
      std::conditional_t<kBytes == 8, uint2,
                         std::conditional_t<kBytes == 4, uint32_t,
                                            std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

  uint32_t index_;
  uint32_t count_;
};

}  // namespace symm::kernels

// The primitives of kernels/collectives/block.h on a GPU. All of symm's PTX is here.
#pragma once

#include <type_traits>

#include "kernels/collectives/block.h"
#include "proto/abi/fingerprint.h"

namespace symm::kernels {

class CudaBlock {
 public:
  static constexpr uint32_t kEagerPolls = 256;
  static constexpr int kCheckIntervalLog2 = 20;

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

  // Kernels that use this are launched with kMaxThreads: a constant stride saves registers.
  template <int kBatch, typename F>
  SYMM_INLINE void ForEachBatch(uint64_t n, F f) const {
    SYMM_NO_UNROLL
    for (uint64_t i = threadIdx.x; i < n; i += uint64_t{kBatch} * kMaxThreads) f(i, kMaxThreads);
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

  template <typename T>
  SYMM_INLINE static void Store(void* to, const T& value) {
    __builtin_assume(__isGlobal(to));
    *static_cast<Native<sizeof(T)>*>(to) = __builtin_bit_cast(Native<sizeof(T)>, value);
  }

  SYMM_INLINE static uint64_t LoadRelaxed(const uint64_t* word) {
    uint64_t value = 0;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
  }

  SYMM_INLINE static uint64_t LoadAcquire(const uint64_t* word) {
    uint64_t value = 0;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
  }

  SYMM_INLINE static void StoreRelaxed(uint64_t* word, uint64_t value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
  }

  SYMM_INLINE static void StoreRelease(uint64_t* word, uint64_t value) {
    asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
  }

  // The load's latency hides behind the fence's.
  SYMM_INLINE static bool StoreReleaseUnless(uint64_t* word, uint64_t value, const uint64_t* veto) {
    const uint64_t vetoed = LoadRelaxed(veto);
    asm volatile("fence.acq_rel.sys;" : : : "memory");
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

  SYMM_INLINE static bool Claim(uint64_t* word) {
    uint64_t old = 0;
    asm volatile("atom.relaxed.sys.global.exch.b64 %0, [%1], 1;"
                 : "=l"(old)
                 : "l"(word)
                 : "memory");
    return old == 0;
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

  SYMM_INLINE static uint64_t Now() {
    uint64_t nanoseconds = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  }

  SYMM_INLINE static void Pause(uint64_t /*polls*/) { asm volatile("nanosleep.u32 100;"); }

  // The fence lets the report reach the status page first.
  SYMM_INLINE static void Trap() { asm volatile("fence.acq_rel.sys; trap;" : : : "memory"); }

  // Until this returns, earlier work on the stream may still be running.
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
      std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, uint32_t, uint16_t>>>;
};

}  // namespace symm::kernels

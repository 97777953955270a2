// Loads that the switch reduces, and stores that it copies to every rank. They need sm_90 and a
// window with a multicast address. Put a Barrier between them and ordinary accesses to that memory.
#ifndef SYMM_DEVICE_MULTIMEM_CUH_
#define SYMM_DEVICE_MULTIMEM_CUH_

#include <symm/device/reports.cuh>

namespace symm::device {

// The multicast address of a place in the window's buffer. Only the calls below may touch it.
template <typename T>
SYMM_DEVICE T* Multicast(const Window& window, T* local) {
  return reinterpret_cast<T*>(
      reinterpret_cast<uint64_t>(window.multicast) +
      (reinterpret_cast<uint64_t>(local) - reinterpret_cast<uint64_t>(window.data)));
}

#ifdef __CUDACC__

enum class MultimemType : uint8_t { kFloat32, kFloat16, kBfloat16 };

#if __CUDA_ARCH__ >= 900
#define SYMM_MULTIMEM(...) asm volatile(__VA_ARGS__)
#else
#define SYMM_MULTIMEM(...) asm volatile("trap;")
#endif

// The sums over all ranks of the 16 aligned bytes at a multicast address, made in fp32 and in no
// promised order.
template <MultimemType kType>
__device__ __forceinline__ uint4 MultimemLoadSum([[maybe_unused]] const void* multicast) {
  uint4 sum{};
#define SYMM_LOAD_SUM(type)                                       \
  SYMM_MULTIMEM("multimem.ld_reduce.relaxed.sys.global.add." type \
                " {%0, %1, %2, %3}, [%4];" : "=r"(sum.x),         \
                "=r"(sum.y), "=r"(sum.z), "=r"(sum.w) : "l"(multicast) : "memory")
  // NOLINTBEGIN(bugprone-branch-clone): it cannot see into asm.
  if constexpr (kType == MultimemType::kFloat32) {
    SYMM_LOAD_SUM("v4.f32");
  } else if constexpr (kType == MultimemType::kFloat16) {
    SYMM_LOAD_SUM("acc::f32.v4.f16x2");
  } else {
    SYMM_LOAD_SUM("acc::f32.v4.bf16x2");
  }
  // NOLINTEND(bugprone-branch-clone)
#undef SYMM_LOAD_SUM
  return sum;
}

// Stores 16 aligned bytes, of any type, on every rank.
__device__ __forceinline__ void MultimemStore([[maybe_unused]] void* multicast,
                                              [[maybe_unused]] uint4 value) {
  SYMM_MULTIMEM("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" : : "l"(multicast),
                "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w) : "memory");
}

// Sets a signal on every rank, after this thread's earlier writes.
__device__ __forceinline__ void MultimemSignal([[maybe_unused]] uint64_t* multicast,
                                               [[maybe_unused]] uint64_t value) {
  SYMM_MULTIMEM("multimem.st.release.sys.global.b64 [%0], %1;" : : "l"(multicast),
                "l"(value) : "memory");
}

#undef SYMM_MULTIMEM

#endif  // __CUDACC__

}  // namespace symm::device

#endif  // SYMM_DEVICE_MULTIMEM_CUH_

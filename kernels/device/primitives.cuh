// Atomic words at system scope, a clock, and the scopes at which threads act together: as PTX on a
// GPU, and with the same orderings on a CPU.
#ifndef SYMM_DEVICE_PRIMITIVES_CUH_
#define SYMM_DEVICE_PRIMITIVES_CUH_

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <thread>

#ifdef __CUDACC__
#define SYMM_DEVICE __host__ __device__ __forceinline__
#define SYMM_DEVICE_COLD inline __host__ __device__ __noinline__
#else
#define SYMM_DEVICE inline
#define SYMM_DEVICE_COLD inline __attribute__((cold))
#endif

#ifdef __CUDA_ARCH__
#define SYMM_NO_UNROLL _Pragma("unroll 1")
#define SYMM_UNROLL _Pragma("unroll")
#else
#define SYMM_NO_UNROLL
#define SYMM_UNROLL
#endif

namespace symm::device {

// The threads of a scope make a call together, with the same arguments. On a CPU every scope is the
// calling thread.
struct Thread {
  SYMM_DEVICE static uint32_t index() { return 0; }
  SYMM_DEVICE static uint32_t count() { return 1; }
  SYMM_DEVICE static void Sync() {}
  // Also a Sync.
  SYMM_DEVICE static bool All(bool value) { return value; }
};

#ifdef __CUDA_ARCH__

struct Block {
  SYMM_DEVICE static uint32_t index() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  SYMM_DEVICE static uint32_t count() { return blockDim.x * blockDim.y * blockDim.z; }
  SYMM_DEVICE static void Sync() { __syncthreads(); }
  SYMM_DEVICE static bool All(bool value) { return __syncthreads_and(value ? 1 : 0) != 0; }
};

// A block's last warp may be short.
struct Warp {
  SYMM_DEVICE static uint32_t index() { return Block::index() % 32; }
  SYMM_DEVICE static uint32_t count() {
    return min(Block::count() - Block::index() / 32 * 32, 32U);
  }
  SYMM_DEVICE static void Sync() { __syncwarp(~0U >> (32 - count())); }
  SYMM_DEVICE static bool All(bool value) {
    Sync();
    return __all_sync(~0U >> (32 - count()), value ? 1 : 0) != 0;
  }
};

#else

struct Block : Thread {};
struct Warp : Thread {};

#endif

// How a kernel on a CPU traps.
struct Trapped : std::runtime_error {
  Trapped() : std::runtime_error("symm: a kernel's group has failed, and nobody has checked it") {}
};

namespace detail {

struct Primitives {
#ifdef __CUDA_ARCH__
  // How many polls come before a wait's slow path, and how often, in ns, that path looks up.
  static constexpr uint32_t kEagerPolls = 256;
  static constexpr int kCheckIntervalLog2 = 20;

#define SYMM_ACCESSES(Word, bits, letter, Order, load, store)            \
  SYMM_DEVICE static Word Load##load(const Word* word) {                 \
    Word value = 0;                                                      \
    asm volatile("ld." Order(acquire) ".sys.global.u" #bits " %0, [%1];" \
                 : "=" letter(value)                                     \
                 : "l"(word)                                             \
                 : "memory");                                            \
    return value;                                                        \
  }                                                                      \
  SYMM_DEVICE static void Store##store(Word* word, Word value) {         \
    asm volatile("st." Order(release) ".sys.global.u" #bits " [%0], %1;" \
                 :                                                       \
                 : "l"(word), letter(value)                              \
                 : "memory");                                            \
  }
#define SYMM_RELAXED(order) "relaxed"
#define SYMM_ORDERED(order) #order
  SYMM_ACCESSES(uint32_t, 32, "r", SYMM_RELAXED, Relaxed, Relaxed)
  SYMM_ACCESSES(uint32_t, 32, "r", SYMM_ORDERED, Acquire, Release)
  SYMM_ACCESSES(uint64_t, 64, "l", SYMM_RELAXED, Relaxed, Relaxed)
  SYMM_ACCESSES(uint64_t, 64, "l", SYMM_ORDERED, Acquire, Release)
#undef SYMM_ORDERED
#undef SYMM_RELAXED
#undef SYMM_ACCESSES

  // True for the first caller only. The word is this rank's own.
  SYMM_DEVICE static bool Claim(uint64_t* word) {
    uint64_t old = 0;
    asm volatile("atom.relaxed.sys.global.exch.b64 %0, [%1], 1;"
                 : "=l"(old)
                 : "l"(word)
                 : "memory");
    return old == 0;
  }

  SYMM_DEVICE static void Fence() { asm volatile("fence.acq_rel.sys;" : : : "memory"); }
  // Also keeps a later load from passing an earlier store.
  SYMM_DEVICE static void FullFence() { asm volatile("fence.sc.sys;" : : : "memory"); }
  // Orders accesses to one memory through its multicast and its unicast address.
  SYMM_DEVICE static void AliasFence() { asm volatile("fence.proxy.alias;" : : : "memory"); }

  SYMM_DEVICE static uint64_t Now() {
    uint64_t nanoseconds = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  }
  SYMM_DEVICE static void Pause(uint64_t /*polls*/) { asm volatile("nanosleep.u32 100;"); }
  // It ends the context by a store to address 0. When processes that share a GPU run `trap` at the
  // same time, driver 580 never tells one of them. The first fence lets the report land.
  SYMM_DEVICE static void Trap() {
    asm volatile("fence.acq_rel.sys; st.relaxed.sys.global.u32 [%0], 0; fence.acq_rel.sys;"
                 :
                 : "l"(uint64_t{0})
                 : "memory");
  }
#else
  static constexpr uint32_t kEagerPolls = 64;
  static constexpr int kCheckIntervalLog2 = 18;

#define SYMM_ACCESSES(Word, load, store, load_order, store_order) \
  SYMM_DEVICE static Word Load##load(const Word* word) {          \
    return __atomic_load_n(word, load_order);                     \
  }                                                               \
  SYMM_DEVICE static void Store##store(Word* word, Word value) {  \
    __atomic_store_n(word, value, store_order);                   \
  }
  // NOLINTBEGIN(bugprone-macro-parentheses)
  SYMM_ACCESSES(uint32_t, Relaxed, Relaxed, __ATOMIC_RELAXED, __ATOMIC_RELAXED)
  SYMM_ACCESSES(uint32_t, Acquire, Release, __ATOMIC_ACQUIRE, __ATOMIC_RELEASE)
  SYMM_ACCESSES(uint64_t, Relaxed, Relaxed, __ATOMIC_RELAXED, __ATOMIC_RELAXED)
  SYMM_ACCESSES(uint64_t, Acquire, Release, __ATOMIC_ACQUIRE, __ATOMIC_RELEASE)
  // NOLINTEND(bugprone-macro-parentheses)
#undef SYMM_ACCESSES

  SYMM_DEVICE static bool Claim(uint64_t* word) {
    return __atomic_exchange_n(word, 1, __ATOMIC_RELAXED) == 0;
  }

  SYMM_DEVICE static void Fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
  SYMM_DEVICE static void FullFence() { Fence(); }
  SYMM_DEVICE static void AliasFence() {}

  SYMM_DEVICE static uint64_t Now() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  }
  // Yielding lets more ranks than cores take turns quickly; sleeping keeps a long wait cheap.
  SYMM_DEVICE static void Pause(uint64_t polls) {
    if (polls < 1000) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(polls < 2000 ? 20 : 200));
    }
  }
  SYMM_DEVICE static void Trap() {
#ifdef __cpp_exceptions
    throw Trapped();
#else
    __builtin_trap();
#endif
  }
#endif
};

}  // namespace detail
}  // namespace symm::device

#endif  // SYMM_DEVICE_PRIMITIVES_CUH_

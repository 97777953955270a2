// Addressing a peer's memory, and moving data to and from it.
#ifndef SYMM_DEVICE_ACCESS_CUH_
#define SYMM_DEVICE_ACCESS_CUH_

#include <cstddef>
#include <symm/device/reports.cuh>

namespace symm::device {

SYMM_DEVICE int Rank(const Window& window) { return window.group.rank; }
SYMM_DEVICE int Size(const Window& window) { return window.group.size; }

// The same place on `rank`. `local` must lie in this window's buffer or pad: a table translates
// only its own window.
template <typename T>
SYMM_DEVICE T* Peer(const Window& window, T* local, int rank) {
  const auto address = reinterpret_cast<uint64_t>(local);
  const uint64_t in_pad = address - reinterpret_cast<uint64_t>(window.pad);
  const uint64_t in_data = address - reinterpret_cast<uint64_t>(window.data);
  return reinterpret_cast<T*>(in_pad < window.pad_bytes ? window.pads[rank] + in_pad
                                                        : window.peers[rank] + in_data);
}

namespace detail {

// A thread has four loads in flight. Returns the bytes that it has copied.
template <typename Unit, typename Scope>
SYMM_DEVICE size_t CopyUnits(void* to, const void* from, size_t bytes) {
  constexpr int kDepth = 4;
  const size_t count = bytes / sizeof(Unit);
  const size_t stride = Scope::count();
  SYMM_NO_UNROLL
  for (size_t first = Scope::index(); first < count; first += kDepth * stride) {
    Unit loaded[kDepth] = {};
    SYMM_UNROLL
    for (int d = 0; d < kDepth; ++d) {
      if (first + d * stride < count)
        loaded[d] = static_cast<const Unit*>(from)[first + d * stride];
    }
    SYMM_UNROLL
    for (int d = 0; d < kDepth; ++d) {
      if (first + d * stride < count) static_cast<Unit*>(to)[first + d * stride] = loaded[d];
    }
  }
  return count * sizeof(Unit);
}

template <typename Scope>
SYMM_DEVICE void Copy(void* to, const void* from, size_t bytes) {
#ifdef __CUDA_ARCH__
  // The units are not the caller's types, so keep the compiler from moving accesses past them.
  asm volatile("" : : : "memory");
  const uint64_t bits = reinterpret_cast<uint64_t>(to) | reinterpret_cast<uint64_t>(from);
  size_t done = 0;
  if (bits % 16 == 0) {
    done = CopyUnits<uint4, Scope>(to, from, bytes);
  } else if (bits % 4 == 0) {
    done = CopyUnits<uint32_t, Scope>(to, from, bytes);
  }
  CopyUnits<char, Scope>(static_cast<char*>(to) + done, static_cast<const char*>(from) + done,
                         bytes - done);
  asm volatile("" : : : "memory");
#else
  if (bytes != 0) memmove(to, from, bytes);
#endif
}

}  // namespace detail

// Copies `count` elements from any memory to the place `to` on `rank`. It sees the scope's earlier
// writes, and `from` may be reused when it returns. The peer sees the data after a later Signal or
// Barrier.
template <typename Scope, typename T>
SYMM_DEVICE void Put(Scope /*scope*/, const Window& window, T* to, const T* from, size_t count,
                     int rank) {
  Scope::Sync();
  detail::Copy<Scope>(Peer(window, to, rank), from, count * sizeof(T));
  Scope::Sync();
}

// As Get, but the scope's threads do not wait for each other's parts: `to` is whole after Quiet.
template <typename Scope, typename T>
SYMM_DEVICE void GetNonBlocking(Scope /*scope*/, const Window& window, T* to, const T* from,
                                size_t count, int rank) {
  Scope::Sync();
  detail::Copy<Scope>(to, Peer(window, from, rank), count * sizeof(T));
}

// Copies `count` elements from the place `from` on `rank` to any memory.
template <typename Scope, typename T>
SYMM_DEVICE void Get(Scope scope, const Window& window, T* to, const T* from, size_t count,
                     int rank) {
  GetNonBlocking(scope, window, to, from, count, rank);
  Scope::Sync();
}

// Orders this thread's earlier puts, and those of a scope that it was in, before its later ones.
SYMM_DEVICE void Fence() { detail::Primitives::Fence(); }

// Completes the scope's puts and non-blocking gets.
template <typename Scope>
SYMM_DEVICE void Quiet(Scope /*scope*/) {
  Fence();
  Scope::Sync();
}

}  // namespace symm::device

#endif  // SYMM_DEVICE_ACCESS_CUH_

#include "client/python/shim/runtime/segments.h"

// The first is missing from a build of torch without CUDA.
#if __has_include(<c10/cuda/impl/cuda_cmake_macros.h>) && __has_include(<crt/host_defines.h>)

#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <map>
#include <mutex>

#include "client/python/shim/runtime/process.h"
#include "platform/mutex.h"

namespace symm::shim {
namespace {

// torch calls it with its allocator locked, and perhaps the GIL held.
class DeclaredSegments {
 public:
  void Add(size_t address, size_t bytes) {
    const MutexLock lock(mutex_);
    declared_.try_emplace(address, reinterpret_cast<const void*>(address), bytes);
  }

  // The withdrawal may wait, so it comes after the lock is released.
  void Remove(size_t address) {
    MutexLock lock(mutex_);
    const auto removed = declared_.extract(address);
    lock.Unlock();
  }

 private:
  Mutex mutex_;
  std::map<size_t, Declaration> declared_ SYMM_GUARDED_BY(mutex_);
};

void TrackAllocator() {
  namespace caching = c10::cuda::CUDACachingAllocator;
  // Before this it has no devices to attach to.
  at::globalContext().lazyInitDevice(c10::kCUDA);
  // cudaMallocAsync and pluggable allocators tell of nothing.
  if (caching::name() != "native") return;
  auto* const segments = new DeclaredSegments;
  caching::attachAllocatorTraceTracker([segments](const caching::TraceEntry& entry) {
    if (entry.action_ == caching::TraceEntry::SEGMENT_ALLOC && !Inert())
      segments->Add(entry.addr_, entry.size_);
    if (entry.action_ == caching::TraceEntry::SEGMENT_FREE && !Inert())
      segments->Remove(entry.addr_);
  });
  for (const caching::SegmentInfo& segment : caching::snapshot().segments) {
    if (!segment.is_expandable) segments->Add(segment.address, segment.total_size);
  }
}

}  // namespace

void DeclareSegments() {
  static std::once_flag once;
  std::call_once(once, TrackAllocator);
}

}  // namespace symm::shim

#else

void symm::shim::DeclareSegments() {}

#endif

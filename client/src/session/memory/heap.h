#pragma once

#include <symm/memory.h>

#include <unordered_map>

#include "client/src/session/memory/range_allocator.h"
#include "platform/mutex.h"
#include "platform/status.h"

namespace symm::client {

// Hands out offsets into a window. The result depends on nothing but the size and the calls so far,
// so ranks that make the same calls agree without talking. Thread-safe.
class Heap {
 public:
  Heap(symm_window_t* window, uint64_t window_bytes);

  symm_window_t* window() const { return window_; }
  absl::StatusOr<uint64_t> Allocate(uint64_t bytes);
  absl::Status Free(uint64_t offset);
  symm_heap_info_t info() const;

 private:
  static constexpr uint64_t kAlignment = SYMM_HEAP_ALIGNMENT;

  symm_window_t* const window_;
  const uint64_t capacity_;
  mutable Mutex mutex_;
  RangeAllocator free_ SYMM_GUARDED_BY(mutex_);
  std::unordered_map<uint64_t, uint64_t> lengths_ SYMM_GUARDED_BY(mutex_);  // Live ones, by offset.
  uint64_t used_ SYMM_GUARDED_BY(mutex_) = 0;
};

}  // namespace symm::client

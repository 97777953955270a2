#include "client/src/session/memory/heap.h"

#include <algorithm>

namespace symm::client {

Heap::Heap(symm_window_t* window, uint64_t window_bytes)
    : window_(window), capacity_(window_bytes / kAlignment * kAlignment) {
  if (capacity_ > 0) free_.Give(0, capacity_);
}

// An empty allocation takes room too, so that its offset names it alone.
absl::StatusOr<uint64_t> Heap::Allocate(uint64_t bytes) {
  const uint64_t length = std::max<uint64_t>((bytes + kAlignment - 1) / kAlignment, 1) * kAlignment;
  const MutexLock lock(mutex_);
  const std::optional<uint64_t> offset = free_.Take(length);
  if (!offset.has_value()) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "the heap has no room for %d bytes: %d of its %d are free, at most %d in one "
                 "piece; free some, or make it on a larger window",
                 bytes, capacity_ - used_, capacity_, free_.longest());
  }
  lengths_.emplace(*offset, length);
  used_ += length;
  return *offset;
}

absl::Status Heap::Free(uint64_t offset) {
  const MutexLock lock(mutex_);
  const auto entry = lengths_.extract(offset);
  if (entry.empty()) return Invalid("no live allocation of the heap starts at offset %d", offset);
  free_.Give(offset, entry.mapped());
  used_ -= entry.mapped();
  return absl::OkStatus();
}

symm_heap_info_t Heap::info() const {
  const MutexLock lock(mutex_);
  return {0, window_, capacity_, used_, free_.longest(), lengths_.size()};
}

}  // namespace symm::client

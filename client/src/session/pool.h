#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "client/src/device/device.h"
#include "client/src/session/range_allocator.h"

namespace symm::client {

struct Segment {
  uint64_t id = 0;  // Unique in this process.
  std::shared_ptr<Mapping> mapping;
};

// Shareable memory. When the last reference goes it may be handed out again at once, so whatever
// may still touch it must hold one; the janitor does that for streams and peers.
struct Allocation {
  Device* device;
  Segment segment;
  uint64_t offset;
  uint64_t bytes;
  bool carved;  // Whether it shares the segment.

  uint64_t address() const { return segment.mapping->address() + offset; }
};

// One client's memory on one device. Clients never share a pool, so namespaces never share a
// segment. Thread-safe.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  static constexpr uint64_t kAlignment = 512;
  static constexpr uint64_t kSegmentBytes = 2 << 20;
  static constexpr uint64_t kMaxCarvedBytes = kSegmentBytes / 2;

  explicit Pool(Device& device) : device_(device) {}

  absl::StatusOr<std::shared_ptr<const Allocation>> Allocate(uint64_t bytes, bool own_segment);

 private:
  absl::StatusOr<Segment> NewSegment(uint64_t bytes);
  void Return(const Allocation& allocation);

  Device& device_;
  std::mutex mutex_;  // Guards the rest.
  std::map<uint64_t, Segment> segments_;
  RangeAllocator free_;
};

}  // namespace symm::client

// Ordinary memory that a rank has shared with its peers.
//
// A rank's scratch has a row of entries for each segment that it shares. A kernel reads its
// operands' rows as it starts, and offers the operands only if every peer has mapped them. So a row
// may be filled or zeroed at any time, and a captured graph follows it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace symm::kernels {

inline constexpr int kMaxSharingRanks = 16;
inline constexpr uint32_t kMaxExports = 1024;

// Where one peer has mapped a segment. Zeros if it has not.
struct alignas(16) ExportEntry {
  uint64_t id;
  uint64_t address;
};

// A place in a shared segment.
struct Export {
  uint32_t slot = 0;  // The segment's row.
  uint64_t id = 0;    // Never reused. Zero for memory that is not shared.
  uint64_t offset = 0;
};

class Exporter {
 public:
  // The planner asks only about operands that the peers would reach.
  virtual Export Find(const std::byte* address, uint64_t bytes) = 0;

 protected:
  ~Exporter() = default;
};

}  // namespace symm::kernels

// The checks that calls of every kind share. `role` names the argument in an error.
#pragma once

#include <span>

#include "client/src/api/boundary.h"

namespace symm::client {

absl::StatusOr<abi::DataType> CheckType(symm_dtype_t dtype);
// That `parts` runs of `count` elements stay within the largest message.
absl::Status CheckCount(const char* role, uint64_t count, abi::DataType type, uint64_t parts = 1);
absl::Status CheckPeer(const char* role, int32_t rank, const Member& member);
// An empty range passes, whatever its address.
absl::Status CheckMemory(const char* role, const void* address, uint64_t bytes, uint64_t alignment,
                         const Member& member, symm_stream_t stream);
absl::Status CheckInWindow(const char* role, const WindowView& window, bool in_pad, uint64_t offset,
                           uint64_t bytes, uint64_t alignment);

struct Access {
  uint64_t address;
  uint64_t bytes;
  bool writes;
  int label;
};

// Finds a write that overlaps another access, and gives both. Reorders `accesses`.
std::optional<std::pair<Access, Access>> FindConflict(std::span<Access> accesses);

}  // namespace symm::client

#pragma once

#include <cstdint>
#include <span>

#include "kernels/tuning.h"
#include "proto/abi/status_page.h"

namespace symm::kernels {

// What a member's kernels need to know of their group. Addresses are as those kernels see them.
struct PlannerSetup {
  GroupShape shape;
  int rank = 0;
  std::span<const uint64_t> scratch;  // Each rank's, of Planner::LayoutFor(shape).
  uint64_t scratch_on_device = 0;     // Where the device has that table.
  uint64_t scratch_multicast = 0;     // Non-zero on every rank or on none.
  abi::StatusPage* status = nullptr;
  std::span<const Rule> rules = {};  // From the node's table; the same on every rank.
};

}  // namespace symm::kernels

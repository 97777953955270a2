// What a group's set-ups have in common. A set-up is a request that waits for the other ranks: a
// join, a shrink, a split, a rendezvous or a step of multicast.
#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <string>
#include <vector>

#include "daemon/core/number_set.h"
#include "platform/status.h"
#include "symm/v1/channel.pb.h"

namespace symm::daemon {

// Of a group's rendezvous, and of its splits.
inline constexpr size_t kMaxOpenSetUps = 1024;

// Of the set-ups in a map.
template <typename Map>
absl::Time SoonestDeadline(const Map& set_ups) {
  absl::Time soonest = absl::InfiniteFuture();
  for (const auto& [number, set_up] : set_ups) soonest = std::min(soonest, set_up.deadline());
  return soonest;
}

// Ranks that wait for others in a set-up.
struct Stall {
  std::string what;  // Such as `rendezvous "kv"`.
  std::vector<int> waiting;
  std::vector<int> missing;
  absl::Time since;
  std::string reason = {};  // In place of "they have not reached it".
};

// A rank gives up a rendezvous or a split. A withdrawal that comes in place of its request takes
// that request's place, as an error, so the ranks' numbers stay in step.
struct Withdrawal {
  int rank;
  uint64_t number;
  v1::Error cause;
  bool requested;  // Whether its request has been taken.
  bool has_room;   // Whether the quotas allow one more set-up.
};

// Set-ups that fail without having been opened.
struct Refusals {
  NumberSet numbers;
  absl::Status cause;  // The latest.

  // Returns `why` if it cannot be remembered, which puts the ranks out of step. Other nodes hear
  // only of set-ups that were opened.
  absl::Status Add(uint64_t number, const absl::Status& why, bool spans_nodes) {
    cause = why;
    if (spans_nodes || numbers.runs().size() == kMaxOpenSetUps) return why;
    numbers.Insert(number);
    return absl::OkStatus();
  }
  absl::Status Check(uint64_t number) const {
    return numbers.Contains(number) ? cause : absl::OkStatus();
  }
};

}  // namespace symm::daemon

#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <set>

#include "platform/status.h"

namespace symm::daemon {

// The keys of a client's latest set-ups. A request and its withdrawal travel on different sockets,
// so either may come first, and only the first may take the rank's place in the set-up.
class RecentKeys {
 public:
  static constexpr size_t kRemembered = 4096;  // More than can be under way in one group.

  // Key 0, which is no key, is always new.
  bool Contains(uint64_t key) const { return std::ranges::count(keys_, key) > 0; }

  absl::Status CheckNew(uint64_t key) const {
    if (!Contains(key)) return absl::OkStatus();
    return absl::UnavailableError("the call was withdrawn, or its connection was closed under it");
  }

  // For a set-up that the client is about to repeat. It is expected until it is added, and never
  // again, however many keys come after it.
  void Expect(uint64_t key) {
    if (!Contains(key)) expected_.insert(key);
  }
  bool IsExpected(uint64_t key) const { return expected_.contains(key); }

  void Add(uint64_t key) {
    expected_.erase(key);
    if (key == 0 || Contains(key)) return;
    keys_.push_back(key);
    if (keys_.size() > kRemembered) keys_.pop_front();
  }

 private:
  std::deque<uint64_t> keys_;
  std::set<uint64_t> expected_;
};

}  // namespace symm::daemon

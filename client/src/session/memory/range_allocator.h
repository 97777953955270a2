#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace symm::client {

// Best-fit bookkeeping of free ranges; it touches no memory. Not thread-safe.
class RangeAllocator {
 public:
  // Makes a range free, merging it with its neighbours. Returns the merged length.
  uint64_t Give(uint64_t start, uint64_t length);
  // `length` must not be 0.
  std::optional<uint64_t> Take(uint64_t length);
  // Withdraws the whole free range that begins at `start`.
  void Withdraw(uint64_t start);
  uint64_t longest() const { return by_length_.empty() ? 0 : by_length_.rbegin()->first; }

 private:
  std::map<uint64_t, uint64_t> by_start_;
  std::set<std::pair<uint64_t, uint64_t>> by_length_;
};

}  // namespace symm::client

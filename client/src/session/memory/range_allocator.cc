#include "client/src/session/memory/range_allocator.h"

namespace symm::client {

uint64_t RangeAllocator::Give(uint64_t start, uint64_t length) {
  if (const auto next = by_start_.find(start + length); next != by_start_.end()) {
    length += next->second;
    Withdraw(next->first);
  }
  if (auto before = by_start_.lower_bound(start); before != by_start_.begin()) {
    --before;
    if (before->first + before->second == start) {
      start = before->first;
      length += before->second;
      Withdraw(start);
    }
  }
  by_start_.emplace(start, length);
  by_length_.emplace(length, start);
  return length;
}

std::optional<uint64_t> RangeAllocator::Take(uint64_t length) {
  const auto best = by_length_.lower_bound({length, 0});
  if (best == by_length_.end()) return std::nullopt;
  const auto [available, start] = *best;
  Withdraw(start);
  if (available > length) Give(start + length, available - length);
  return start;
}

void RangeAllocator::Withdraw(uint64_t start) {
  by_length_.erase({by_start_.at(start), start});
  by_start_.erase(start);
}

}  // namespace symm::client

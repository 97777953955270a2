#include "daemon/core/numbers.h"

#include <algorithm>

namespace symm::daemon {

bool Numbers::Contains(uint64_t number) const {
  const auto after = runs_.upper_bound(number);
  return after != runs_.begin() && number < std::prev(after)->second;
}

void Numbers::InsertRun(uint64_t first, uint64_t end) {
  if (first >= end) return;
  auto next = runs_.upper_bound(first);
  if (next != runs_.begin() && std::prev(next)->second >= first) --next;
  for (; next != runs_.end() && next->first <= end; next = runs_.erase(next)) {
    first = std::min(first, next->first);
    end = std::max(end, next->second);
  }
  runs_.emplace(first, end);
}

void Numbers::Erase(uint64_t number) {
  if (!Contains(number)) return;
  const auto run = runs_.extract(std::prev(runs_.upper_bound(number)));
  InsertRun(run.key(), number);
  InsertRun(number + 1, run.mapped());
}

bool Numbers::InsertAll(const v1::Share::Numbers& numbers) {
  const std::map<uint64_t, uint64_t> before = runs_;
  for (int i = 0; i + 1 < numbers.bounds_size(); i += 2)
    InsertRun(numbers.bounds(i), numbers.bounds(i + 1));
  return runs_ != before;
}

v1::Share::Numbers Numbers::ToProto() const {
  v1::Share::Numbers numbers;
  for (const auto& [first, end] : runs_) {
    numbers.add_bounds(first);
    numbers.add_bounds(end);
  }
  return numbers;
}

}  // namespace symm::daemon

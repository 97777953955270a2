#include "daemon/core/number_set.h"

#include <algorithm>

namespace symm::daemon {

bool NumberSet::Contains(uint64_t number) const {
  const auto after = runs_.upper_bound(number);
  return after != runs_.begin() && number < std::prev(after)->second;
}

void NumberSet::InsertRun(uint64_t first, uint64_t end) {
  if (first >= end) return;
  auto next = runs_.upper_bound(first);
  if (next != runs_.begin() && std::prev(next)->second >= first) --next;
  for (; next != runs_.end() && next->first <= end; next = runs_.erase(next)) {
    first = std::min(first, next->first);
    end = std::max(end, next->second);
  }
  runs_.emplace(first, end);
}

void NumberSet::EraseRun(uint64_t first, uint64_t end) {
  if (first >= end) return;
  InsertRun(first, end);  // One run now covers it.
  const auto run = runs_.extract(std::prev(runs_.upper_bound(first)));
  InsertRun(run.key(), first);
  InsertRun(end, run.mapped());
}

}  // namespace symm::daemon

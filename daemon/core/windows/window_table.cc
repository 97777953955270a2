#include "daemon/core/windows/window_table.h"

#include <algorithm>

#include "daemon/core/find_or_null.h"

namespace symm::daemon {

Window& WindowTable::Add(uint64_t number, const Window& window) {
  Window& added = windows_.try_emplace(number, window).first->second;
  added.holders |= window.holders;
  group_.observer->OnWindowAdded(number, added);
  return added;
}

Window* WindowTable::Find(uint64_t number) { return FindOrNull(windows_, number); }

void WindowTable::Release(int rank, uint64_t number) {
  Unpin(rank, number);
  Window* window = Find(number);
  if (window != nullptr && window->holders.reset(rank).none()) windows_.erase(number);
}

void WindowTable::ReleaseAllBut(int rank, NumberSet kept) {
  for (auto& [number, window] : windows_) {
    if (!kept.Contains(number)) window.holders.reset(rank);
  }
  std::erase_if(windows_, [](const auto& entry) { return entry.second.holders.none(); });
  Pin(rank, std::move(kept));
}

bool WindowTable::HoldsAny(int rank) const {
  return std::ranges::any_of(windows_,
                             [&](const auto& entry) { return entry.second.holders[rank]; });
}

bool WindowTable::MayUse(const Member& member, uint64_t number) const {
  const Window* window = FindOrNull(windows_, number);
  return (window != nullptr && window->holders[member.rank]) || member.unknown() ||
         pins_[member.rank].Contains(number);
}

}  // namespace symm::daemon

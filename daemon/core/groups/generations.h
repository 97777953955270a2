#pragma once

#include <algorithm>
#include <deque>
#include <map>

#include "daemon/core/identity.h"

namespace symm::daemon {

// The latest generation of each uid's most recent names.
class Generations {
 public:
  static constexpr size_t kRememberedNames = 4096;

  // Raises it to at least `generation`.
  void Note(const QualifiedName& name, uint64_t generation) {
    std::deque<QualifiedName>& by_age = names_by_age_[name.space.uid];
    const auto [entry, is_new] = latest_.try_emplace(name, 0);
    entry->second = std::max(entry->second, generation);
    if (is_new) by_age.push_back(name);
    if (by_age.size() > kRememberedNames) {
      latest_.erase(by_age.front());
      by_age.pop_front();
    }
  }

  uint64_t Of(const QualifiedName& name) const {
    const auto found = latest_.find(name);
    return found == latest_.end() ? 0 : found->second;
  }

 private:
  std::map<QualifiedName, uint64_t> latest_;
  std::map<uid_t, std::deque<QualifiedName>> names_by_age_;
};

}  // namespace symm::daemon

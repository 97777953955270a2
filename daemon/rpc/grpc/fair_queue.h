#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>
#include <map>

namespace symm::daemon {

// Work that uids take turns at, so that one's backlog does not stand in front of the others'.
class FairQueue {
 public:
  bool empty() const { return waiting_.empty(); }
  void Add(uid_t uid, std::function<void()> work) { waiting_[uid].push_back(std::move(work)); }

  // Does the oldest work of the next uid, if there is any.
  void RunOne() {
    if (waiting_.empty()) return;
    auto next = waiting_.upper_bound(last_);
    if (next == waiting_.end()) next = waiting_.begin();
    last_ = next->first;
    const std::function<void()> work = std::move(next->second.front());
    next->second.pop_front();
    if (next->second.empty()) waiting_.erase(next);
    work();
  }

 private:
  std::map<uid_t, std::deque<std::function<void()>>> waiting_;
  uid_t last_ = 0;
};

}  // namespace symm::daemon

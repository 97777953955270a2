#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <mutex>
#include <stop_token>

namespace symm::daemon {

// Wakes one thread, now or when it next waits.
class Bell {
 public:
  void Ring() {
    const std::scoped_lock lock(mutex_);
    rung_ = true;
    changed_.notify_one();
  }

  void Await(absl::Duration patience, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, absl::ToChronoNanoseconds(patience), [&] { return rung_; });
    rung_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool rung_ = false;
};

}  // namespace symm::daemon

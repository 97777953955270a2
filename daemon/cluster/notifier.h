#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <stop_token>

#include "platform/mutex.h"

namespace symm::daemon {

// Wakes one thread, now or when it next waits.
class Notifier {
 public:
  void Notify() {
    const MutexLock lock(mutex_);
    notified_ = true;
    changed_.notify_one();
  }

  void Wait(absl::Duration patience, const std::stop_token& stop) {
    MutexLock lock(mutex_);
    changed_.wait_for(lock, stop, absl::ToChronoNanoseconds(patience),
                      [&]() SYMM_REQUIRES(mutex_) { return notified_; });
    notified_ = false;
  }

 private:
  Mutex mutex_;
  std::condition_variable_any changed_;
  bool notified_ SYMM_GUARDED_BY(mutex_) = false;
};

}  // namespace symm::daemon

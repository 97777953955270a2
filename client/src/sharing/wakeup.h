#pragma once

#include <chrono>
#include <condition_variable>
#include <utility>

#include "platform/mutex.h"

namespace symm::client {

// Tells one thread that there is work. A signal that comes before the wait is kept. Thread-safe.
class Wakeup {
 public:
  void Signal() {
    const MutexLock lock(mutex_);
    signalled_ = true;
    changed_.notify_one();
  }

  // Gives whether there was a signal.
  bool Wait(std::chrono::milliseconds at_most) {
    MutexLock lock(mutex_);
    changed_.wait_for(lock, at_most, [&]() SYMM_REQUIRES(mutex_) { return signalled_; });
    return std::exchange(signalled_, false);
  }

 private:
  Mutex mutex_;
  std::condition_variable changed_;
  bool signalled_ SYMM_GUARDED_BY(mutex_) = false;
};

}  // namespace symm::client

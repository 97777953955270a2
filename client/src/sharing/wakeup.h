#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace symm::client {

// Tells one thread that there is work. A signal that comes before the wait is kept. Thread-safe.
class Wakeup {
 public:
  void Signal() {
    const std::scoped_lock lock(mutex_);
    signalled_ = true;
    changed_.notify_one();
  }

  // Gives whether there was a signal.
  bool Wait(std::chrono::milliseconds at_most) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, at_most, [&] { return signalled_; });
    return std::exchange(signalled_, false);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool signalled_ = false;
};

}  // namespace symm::client

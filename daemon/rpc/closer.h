#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "platform/unique_fd.h"

namespace symm::daemon {

// Closes descriptors on a thread of its own, so that no request waits for a GPU's driver.
class Closer {
 public:
  void Add(std::vector<UniqueFd> descriptors) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(descriptors));
    added_.notify_one();
  }

 private:
  void Work(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::vector<std::vector<UniqueFd>> closing;  // Destroyed after the lock is released.
      std::unique_lock lock(mutex_);
      added_.wait(lock, stop, [&] { return !waiting_.empty(); });
      closing.swap(waiting_);
    }
  }

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::vector<std::vector<UniqueFd>> waiting_;
  std::jthread thread_{[this](const std::stop_token& stop) { Work(stop); }};
};

}  // namespace symm::daemon

#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>

#include "platform/mutex.h"

namespace symm::client {

// The end of some work on the host.
struct Milestone {
  std::shared_future<void> end = {};  // With none, it is always reached.

  bool Reached() const {
    return !end.valid() || end.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  void Wait() const {
    if (end.valid()) end.wait();
  }
};

// Runs tasks in order on a thread of its own. Thread-safe. As with a CUDA stream, destroying it
// does not wait, and its tasks still run.
class HostStream {
 public:
  HostStream();
  HostStream(const HostStream&) = delete;
  HostStream& operator=(const HostStream&) = delete;
  ~HostStream();

  void Enqueue(std::function<void()> task);
  // Reached once the tasks enqueued so far have run.
  Milestone End() const;

 private:
  struct Shared {
    Mutex mutex;
    std::condition_variable changed;
    std::deque<std::pair<std::function<void()>, std::promise<void>>> tasks SYMM_GUARDED_BY(mutex);
    Milestone last SYMM_GUARDED_BY(mutex);
    bool closed SYMM_GUARDED_BY(mutex) = false;
  };

  static void Work(Shared& shared);

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace symm::client

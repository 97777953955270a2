#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "platform/mutex.h"

namespace symm::client {

// How many steps of some ordered work are done. Thread-safe.
class StreamProgress {
 public:
  void Advance() {
    const MutexLock lock(mutex_);
    ++done_;
    advanced_.notify_all();
  }
  bool Reached(uint64_t steps) const {
    const MutexLock lock(mutex_);
    return done_ >= steps;
  }
  void WaitFor(uint64_t steps) const {
    MutexLock lock(mutex_);
    advanced_.wait(lock, [&]() SYMM_REQUIRES(mutex_) { return done_ >= steps; });
  }

 private:
  mutable Mutex mutex_;
  mutable std::condition_variable advanced_;
  uint64_t done_ SYMM_GUARDED_BY(mutex_) = 0;
};

struct Milestone {
  std::shared_ptr<const StreamProgress> progress;  // Null for one that is always reached.
  uint64_t steps = 0;

  bool Reached() const { return progress == nullptr || progress->Reached(steps); }
  void Wait() const {
    if (progress != nullptr) progress->WaitFor(steps);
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
    std::deque<std::function<void()>> tasks SYMM_GUARDED_BY(mutex);
    uint64_t enqueued SYMM_GUARDED_BY(mutex) = 0;
    bool closed SYMM_GUARDED_BY(mutex) = false;
    StreamProgress progress;
  };

  static void Work(Shared& shared);

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace symm::client

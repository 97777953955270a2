#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "client/python/shim/work.h"

namespace symm::shim {

// Runs a group's calls on CPU tensors one at a time, in order. Thread-safe.
class HostLane : public std::enable_shared_from_this<HostLane> {
 public:
  // A call that is not `async` runs on this thread if none is ahead of it, and throws its error.
  WorkPtr Run(c10d::OpType type, Tensors outputs, bool async, std::function<void()> call);
  // Returns whether the calls so far have ended within `grace`.
  bool AwaitIdle(milliseconds grace);
  // After the calls so far.
  void Stop();

 private:
  struct Job {
    c10::intrusive_ptr<HostWork> work;
    std::function<void()> call;
  };

  void Serve();
  // For the thread that has set `busy_`.
  void Perform(Job job);

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  bool busy_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

// Dropping a call's tensors may drop the last owner of the thread that does so.
void JoinOrDetach(std::thread thread);

}  // namespace symm::shim

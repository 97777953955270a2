#pragma once

#include <absl/functional/function_ref.h>

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "client/src/device/executor.h"
#include "client/src/session/connection.h"

namespace symm::client {

// Keeps memory alive until nothing can touch it, and drops it on a thread of its own, so that
// freeing waits neither for a stream nor for a peer. Thread-safe.
class Janitor {
 public:
  using Held = std::vector<std::shared_ptr<const void>>;

  struct Chore {
    std::shared_ptr<Fence> fence = {};  // Null if there is no work to wait for.
    // If not null, its window of that number is released at the daemon once the fence has passed.
    std::shared_ptr<Membership> membership = {};
    uint64_t window = 0;
    Held until_passed = {};
    Held until_abandoned = {};  // As the next, but without waiting for ranks on lost nodes.
    Held until_retired = {};    // Until every member has released the window, or gone.
    // Whether `until_passed` must be gone before the release, which lets its owner free it.
    bool drop_before_release = false;
  };

  explicit Janitor(Connection& connection);
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;
  // Leaves fences to a detached thread. Peers no longer matter: nothing will be reused.
  ~Janitor();

  void Add(Chore chore);
  // Drops, on this thread, what needs no word from the daemon. For set-up calls.
  void Sweep();
  // Waits for every fence, and then sweeps. Its own thread has nothing left to do on a device, but
  // for windows that peers still hold.
  void Settle();
  // Has its thread ask the daemon again now.
  void Hurry();
  // Waits for the fences of one member's released windows.
  void Drain(const Membership& membership);

  // While the result lives, the janitor's own thread drops nothing. Unmapping may wait for running
  // kernels, and one of those may wait for a launch by another rank of this process.
  std::shared_ptr<const void> Pause();
  bool paused() const;
  // Whether any chore is `drop_before_release`, and has not been dropped yet.
  bool OwesDrops() const;

 private:
  enum class Standing : uint8_t { kHeld, kAbandoned, kRetired };

  void Work(const std::stop_token& stop);
  void AwaitFences(absl::FunctionRef<bool(const Chore&)> wanted);
  // Stops after `patience` fences that have not passed.
  void CollectPassed(size_t patience = SIZE_MAX);
  void CollectRetired();
  // For as many of the first as fit.
  absl::StatusOr<std::vector<Standing>> AskIfRetired(const std::list<Chore>& chores);
  void DropGarbage();

  Connection& connection_;
  std::mutex dropping_mutex_;  // Held by its thread while that drops garbage. Taken first.
  mutable std::mutex mutex_;   // Guards all but the thread.
  std::condition_variable_any changed_;
  std::list<Chore> fenced_;
  std::list<Chore> dropping_;
  std::list<Chore> retiring_;
  std::list<Held> garbage_;
  bool fresh_ = false;
  int pauses_ = 0;
  std::jthread thread_;
};

}  // namespace symm::client

#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>

#include "daemon/core/hooks.h"
#include "platform/mutex.h"

namespace symm::daemon {

// Makes and destroys the node's multicast objects, within a budget of slots. Driver calls run in
// order on a thread of its own, so no request waits for one. That thread and the objects share its
// ownership. Thread-safe.
class MulticastAllocator : public std::enable_shared_from_this<MulticastAllocator> {
 public:
  using Delivery = std::function<void(const MulticastResult&)>;

  explicit MulticastAllocator(uint32_t slots) : slots_(slots) {}

  // Does not block. Unless it fails, it delivers the outcome later, on its own thread.
  absl::Status Make(const MulticastOrder& order, const Delivery& deliver);
  // Takes a slot, even past the budget, for an object that an earlier daemon made.
  std::shared_ptr<const MulticastObject> Count();
  // Nothing is delivered after this. It does not wait for the driver, which may be stuck.
  void Close();

  uint32_t slots() const { return slots_; }
  uint32_t slots_used() const { return used_; }

 private:
  // The result holds the slot that was taken for the object.
  std::shared_ptr<const MulticastObject> WithSlot(std::shared_ptr<const MulticastObject> object);
  [[noreturn]] void Work();

  const uint32_t slots_;
  std::atomic<uint32_t> used_{0};
  std::atomic<bool> closed_{false};
  Mutex delivery_mutex_;  // Held while delivering, so that Close waits for that.
  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_ SYMM_GUARDED_BY(mutex_);
  bool started_ SYMM_GUARDED_BY(mutex_) = false;
};

}  // namespace symm::daemon

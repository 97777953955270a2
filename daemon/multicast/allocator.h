#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "daemon/core/hooks.h"

namespace symm::daemon {

// Makes and destroys the node's multicast objects, within a budget of slots. Driver calls run in
// order on a thread of its own, so no request waits for one. Thread-safe.
class MulticastAllocator {
 public:
  using Delivery = std::function<void(const MulticastResult&)>;

  explicit MulticastAllocator(uint32_t slots);
  MulticastAllocator(const MulticastAllocator&) = delete;
  MulticastAllocator& operator=(const MulticastAllocator&) = delete;
  ~MulticastAllocator() { Close(); }

  // Does not block. With no slot free, `deliver` is called at once, on this thread.
  void Make(const MulticastOrder& order, const Delivery& deliver);
  // Takes a slot, even past the budget, for an object that an earlier daemon made.
  std::shared_ptr<const MulticastObject> Count();
  // Nothing is delivered after this. It does not wait for the driver, which may be stuck.
  void Close();

  uint32_t slots() const { return slots_; }
  uint32_t slots_used() const;

 private:
  class Worker;

  const uint32_t slots_;
  const std::shared_ptr<Worker> worker_;  // Shared with the thread and the objects.
};

}  // namespace symm::daemon

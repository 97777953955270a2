#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "daemon/core/multicast.h"

namespace symm::daemon {

// Makes and destroys the node's multicast objects, within a budget of slots. Driver calls run in
// order on a thread of its own, so no request waits for one. Thread-safe.
class MulticastWorkshop {
 public:
  using Delivery = std::function<void(const MulticastResult&)>;

  explicit MulticastWorkshop(uint32_t slots);
  MulticastWorkshop(const MulticastWorkshop&) = delete;
  MulticastWorkshop& operator=(const MulticastWorkshop&) = delete;
  ~MulticastWorkshop() { Close(); }

  // Does not block. With no slot free, `deliver` is called at once, on this thread.
  void Make(const MulticastOrder& order, const Delivery& deliver);
  // Takes a slot, even past the budget, for an object that an earlier daemon made.
  std::shared_ptr<const MulticastObject> Count();
  // Nothing is delivered after this. It does not wait for the driver, which may be stuck.
  void Close();

  uint32_t slots() const { return slots_; }
  uint32_t slots_used() const;

 private:
  class Bench;

  const uint32_t slots_;
  const std::shared_ptr<Bench> bench_;  // Shared with the thread and the objects.
};

}  // namespace symm::daemon

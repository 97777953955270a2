// For the registry's own files.
#pragma once

#include "daemon/core/registry.h"

namespace symm::daemon {

// Holds the lock, then delivers the answers gathered under it.
class Registry::Transaction {
 public:
  explicit Transaction(Registry& registry) : registry_(registry), lock_(registry.mutex_) {}
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    if (const std::vector<Happening> happenings = outbox_.TakeHappenings(); !happenings.empty()) {
      for (const Happening& happening : happenings) registry_.state_.hooks.journal(happening.event);
      registry_.watchers_.Publish(happenings, outbox_);
    }
    registry_.state_.hooks.changed();
    lock_.unlock();
    outbox_.Deliver(registry_.state_.hooks.dispose);
  }

  Outbox& outbox() { return outbox_; }

 private:
  Registry& registry_;
  std::unique_lock<std::mutex> lock_;
  Outbox outbox_;
};

}  // namespace symm::daemon

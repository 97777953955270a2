#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "daemon/rpc/allowance.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

// Closes descriptors on threads of its own, which end when there is no more work. Thread-safe.
class Closer {
 public:
  Closer();
  Closer(const Closer&) = delete;
  Closer& operator=(const Closer&) = delete;
  // Waits a moment for work under way, and leaves behind what is stuck.
  ~Closer();

  // For memory, whose closing waits at worst for a GPU's driver.
  void Add(std::vector<UniqueFd> descriptors);
  // For anything else that a client had a hand in, such as a file of a FUSE server that never
  // answers. These hold up only the same uid's, and keep `charge` until they are closed.
  void AddSuspect(uid_t uid, std::vector<UniqueFd> descriptors, Charge charge);

 private:
  struct Batch;
  struct Queues;

  void Enqueue(std::optional<uid_t> key, Batch batch);

  std::shared_ptr<Queues> queues_;
};

}  // namespace symm::daemon

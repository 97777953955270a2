#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <memory>

#include "client/src/session/memory/pool.h"
#include "platform/mutex.h"

namespace symm::client {

// A client's allocations that outlast their handles, by device and ID. Thread-safe.
class PersistentAllocations {
 public:
  using Allocate = absl::FunctionRef<absl::StatusOr<std::shared_ptr<const Allocation>>()>;

  // Calls `allocate` if the ID is new.
  absl::StatusOr<Claim> Take(const Device& device, uint64_t id, uint64_t bytes, Placement placement,
                             Allocate allocate);
  // Forgets an ID that is not live.
  absl::StatusOr<std::shared_ptr<const Allocation>> Drop(const Device& device, uint64_t id);

 private:
  struct Entry {
    std::shared_ptr<const Allocation> allocation;
    Placement placement;
    std::weak_ptr<const void> token = {};
  };

  Mutex mutex_;
  std::map<std::pair<int, uint64_t>, Entry> entries_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::client

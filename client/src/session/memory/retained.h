#pragma once

#include <map>
#include <memory>
#include <string>

#include "client/src/session/connection/connection.h"
#include "platform/mutex.h"

namespace symm::client {

struct RetainedRequest {
  std::string name;
  Device* device;
  uint64_t bytes;
  uint64_t lifetime_ms;
  bool for_multicast;
};

// The retained buffers that a client owns, which it does until it ends or drops them. Thread-safe.
class RetainedBuffers {
 public:
  explicit RetainedBuffers(Connection& connection) : connection_(connection) {}

  absl::StatusOr<Claim> Take(const RetainedRequest& request);
  // Returns the memory, if this client had it mapped.
  absl::StatusOr<std::shared_ptr<const Allocation>> Drop(const std::string& name);

 private:
  struct Entry {
    std::shared_ptr<const Allocation> allocation = {};
    std::weak_ptr<const void> token = {};
  };

  // The claim has no token yet.
  absl::StatusOr<Claim> Acquire(DaemonStub& stub, const RetainedRequest& request,
                                std::shared_ptr<const Allocation>& mapped, uint64_t new_key);
  absl::StatusOr<v1::ClaimReply> AwaitClaim(DaemonStub& stub,
                                            const v1::RetainedBuffer& wanted) const;

  Connection& connection_;
  Mutex mutex_;  // Held throughout a call.
  std::map<std::string, Entry> entries_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::client

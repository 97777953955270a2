#pragma once

#include <absl/time/time.h>

#include <map>
#include <set>

#include "daemon/core/clients/client_table.h"
#include "daemon/core/groups/group_table.h"

namespace symm::daemon {

struct Retained {
  v1::RetainedRecord record;
  HeldFd descriptor;
  ClientId client = 0;  // 0 unless its owner is connected.
  std::set<uint64_t> earlier_groups = {};
  // For an owner whose exit the daemon would not see: when to stop waiting for it.
  absl::Time presumed_gone = absl::InfiniteFuture();

  bool orphaned() const { return record.owner() == 0; }
  absl::Time expiry() const;
};

// Buffers that outlive their owners.
class RetainedBuffers {
 public:
  static constexpr uint32_t kFormat = 1;

  RetainedBuffers(const Hooks& hooks, const QuotaMeter& quotas, Outbox& outbox, Counters& counters,
                  uint64_t state_id)
      : hooks_(hooks),
        quotas_(quotas),
        outbox_(outbox),
        last_id_(counters.retained),
        state_id_(state_id) {}

  absl::StatusOr<v1::ClaimReply> Claim(const Client& caller, const v1::RetainedBuffer& wanted,
                                       const GroupTable& groups);
  absl::Status Keep(Client& caller, const v1::KeepRequest& request);
  // Adds one from its stored record.
  absl::Status Insert(const v1::RetainedRecord& record, UniqueFd descriptor,
                      absl::Time presumed_gone);
  // A copy of the descriptor, for its owner.
  absl::StatusOr<UniqueFd> Fetch(const Client& caller, const std::string& name) const;
  absl::Status Drop(const Client& caller, const v1::Selector& selector);

  // The client's process may still write to its buffers, until Orphan. True if it has any.
  bool Disconnect(const Process& process);
  // Starts the lifetimes of the process's buffers, but for those that a connection of its holds.
  void Orphan(const Process& process, absl::Time now);
  // Returns when to call again.
  absl::Time Expire(absl::Time now);

  const std::map<QualifiedName, Retained>& all() const { return buffers_; }

 private:
  using Entry = std::map<QualifiedName, Retained>::iterator;

  absl::Status CheckLifetime(const v1::RetainedBuffer& buffer) const;
  void Assign(Retained& buffer, const Client& owner) const;
  void Orphan(Entry entry, absl::Time now) const;
  void Erase(Entry entry);
  // `what` follows the buffer's name in the event's text.
  void Log(const char* kind, Entry entry, const std::string& what) const;

  const Hooks& hooks_;
  const QuotaMeter& quotas_;
  Outbox& outbox_;
  uint64_t& last_id_;
  const uint64_t state_id_;
  std::map<QualifiedName, Retained> buffers_;
};

}  // namespace symm::daemon

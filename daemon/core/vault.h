#pragma once

#include <absl/time/time.h>

#include <map>
#include <set>

#include "daemon/core/hooks.h"

namespace symm::daemon {

struct Retained {
  v1::RetainedRecord record;
  UniqueFd descriptor;
  ClientId client = 0;  // 0 unless its owner is connected.
  std::set<uint64_t> earlier_groups = {};
  // For an owner whose exit the daemon would not see: when to stop waiting for it.
  absl::Time presumed_gone = absl::InfiniteFuture();

  bool orphaned() const { return record.owner() == 0; }
  absl::Time expiry() const;
};

// Buffers that outlive their owners. Its arguments have been validated.
class Vault {
 public:
  static constexpr uint32_t kFormat = 1;
  static constexpr absl::Duration kOwnerGrace = absl::Seconds(30);

  struct Owner {
    ClientId client;
    uint64_t instance;
    pid_t pid;
    uint64_t ledger;
  };

  explicit Vault(const Hooks& hooks) : hooks_(hooks) {}

  // `groups_of` gives the groups that may still reach a buffer.
  absl::StatusOr<v1::ClaimReply> Claim(
      const Namespace& space, const v1::RetainedBuffer& wanted, const Owner& owner,
      const std::function<std::set<uint64_t>(const Retained&)>& groups_of, Outbox& outbox);
  // Takes back memory that it already has. False if it has nothing of that name.
  absl::StatusOr<bool> Reclaim(const Namespace& space, const v1::RetainedBuffer& buffer,
                               const Owner& owner);
  void Keep(uint64_t id, const Namespace& space, const v1::RetainedBuffer& buffer,
            UniqueFd descriptor, const Owner& owner, Outbox& outbox);
  // Adds one that an earlier daemon stored. Null if the name is taken.
  Retained* Restore(const v1::RetainedRecord& record, UniqueFd& descriptor);
  // A copy of the descriptor, for its owner.
  absl::StatusOr<UniqueFd> Fetch(const QualifiedName& name, ClientId client) const;
  absl::Status Drop(const QualifiedName& name, ClientId client, Outbox& outbox);

  // The client's process may still write to its buffers, until Orphan. True if it has any.
  bool Disconnect(const Process& process);
  // Starts the lifetimes of the process's buffers, but for those that a connection of its holds.
  void Orphan(const Process& process, absl::Time now, Outbox& outbox);
  // Returns when to call again.
  absl::Time Expire(absl::Time now, Outbox& outbox);

  const std::map<QualifiedName, Retained>& buffers() const { return buffers_; }

 private:
  using Entry = std::map<QualifiedName, Retained>::iterator;

  void Assign(Retained& buffer, const Owner& owner) const;
  void Orphan(Entry entry, absl::Time now, Outbox& outbox) const;
  void Erase(Entry entry, Outbox& outbox);

  const Hooks& hooks_;
  std::map<QualifiedName, Retained> buffers_;
};

}  // namespace symm::daemon

#pragma once

#include <string>

#include "daemon/cluster/etcd/etcd.h"
#include "daemon/cluster/folder.h"
#include "symm/v1/cluster.pb.h"

namespace symm::daemon {

// The node's lease, which all its keys hang on, and its claim to its name. A daemon takes over the
// lease of the one before it, so the other nodes see nothing of a restart.
class Lease {
 public:
  // `owner` is the same for each daemon of this node.
  Lease(const std::string& folder, std::string node, const std::string& owner,
        absl::Duration length);

  // Renews the lease when that is due, and gets it and the name if they are lacking. `nodes` is
  // the folder of the names, if that is current.
  absl::Status Tend(Etcd& etcd, const Folder* nodes);
  // Makes the next Tend ask.
  void Doubt() { renew_at_ = absl::InfinitePast(); }
  // Removes every key of the node's.
  absl::Status GiveUp(Etcd& etcd);

  int64_t id() const { return id_; }
  const std::string& key() const { return key_; }
  absl::Duration length() const { return length_; }
  absl::Time renew_at() const { return renew_at_; }
  // With no gap so long that, if etcd was the cause, other nodes' leases may have ended in it.
  absl::Time in_touch_since() const { return in_touch_since_; }
  // When the node last needed a new lease. Long ago if it has only ever taken one over.
  absl::Time granted_at() const { return granted_at_; }

 private:
  absl::Status Renew(Etcd& etcd);
  absl::Status Claim(Etcd& etcd);
  void NoteContact(const pb::LeaseResponse& response);

  const std::string node_;
  const std::string key_;
  const absl::Duration asked_;
  v1::NodeRecord record_;
  absl::Duration length_;
  int64_t id_ = 0;
  int64_t claimed_at_ = 0;  // A revision; 0 without the name.
  absl::Time renew_at_ = absl::InfinitePast();
  absl::Time last_contact_ = absl::InfinitePast();
  absl::Time granted_at_ = absl::InfinitePast();
  absl::Time in_touch_since_ = absl::InfiniteFuture();
};

// The error follows "it".
absl::StatusOr<v1::NodeRecord> ReadNodeRecord(const std::string& value);

}  // namespace symm::daemon

#include "daemon/cluster/etcd/lease.h"

#include <absl/time/clock.h>

#include "daemon/cluster/topics/sealing.h"
#include "daemon/rpc/clock.h"
#include "platform/text.h"

namespace symm::daemon {

absl::StatusOr<v1::NodeRecord> ReadNodeRecord(const std::string& value) {
  SYMM_ASSIGN_OR_RETURN(const std::string body, Unwrap(value));
  v1::NodeRecord record;
  if (!record.ParseFromString(body) || record.owner().empty()) return Invalid("is damaged");
  return record;
}

Lease::Lease(const std::string& folder, std::string node, const std::string& owner,
             absl::Duration length)
    : node_(std::move(node)), key_(folder + node_), asked_(length), length_(length) {
  record_.set_owner(owner);
  record_.set_version(SYMM_VERSION_STRING);
  record_.set_started_unix_seconds(absl::ToUnixSeconds(absl::Now()));
}

absl::Status Lease::Tend(Etcd& etcd, const Folder* nodes) {
  if (id_ != 0 && Now() >= renew_at_) SYMM_RETURN_IF_ERROR(Renew(etcd));
  const bool removed =
      nodes != nullptr && nodes->revision >= claimed_at_ && !nodes->entries.contains(node_);
  if (id_ == 0 || removed) claimed_at_ = 0;
  return claimed_at_ == 0 ? Claim(etcd) : absl::OkStatus();
}

absl::Status Lease::Renew(Etcd& etcd) {
  SYMM_ASSIGN_OR_RETURN(const pb::LeaseResponse renewed, etcd.Renew(id_));
  if (renewed.ttl() > 0) {
    NoteContact(renewed);
  } else {
    id_ = 0;
    last_contact_ = absl::InfinitePast();
  }
  return absl::OkStatus();
}

void Lease::NoteContact(const pb::LeaseResponse& response) {
  const absl::Time now = Now();
  length_ = absl::Seconds(response.ttl());
  // A node that renews four times a lease loses it only to an outage of three quarters of one.
  if (now - last_contact_ > length_ * 5 / 8) in_touch_since_ = now;
  last_contact_ = now;
  renew_at_ = now + length_ / 4;
}

absl::Status Lease::Claim(Etcd& etcd) {
  SYMM_ASSIGN_OR_RETURN(const pb::RangeResponse found, etcd.Range(key_));
  int64_t revision = 0;
  for (const pb::KeyValue& entry : found.kvs()) {
    const absl::StatusOr<v1::NodeRecord> holder = ReadNodeRecord(entry.value());
    if (!holder.ok()) {
      return Invalid("the key %s in etcd %s; remove it, or use another node-name or etcd-prefix",
                     Quote(key_), holder.status().message());
    }
    if (holder->owner() != record_.owner()) {
      return Error(absl::StatusCode::kAlreadyExists,
                   "another symmd has the name %s in etcd: give each node its own node-name; "
                   "after a reboot, the name is free within %s",
                   Quote(node_), HumanDuration(absl::Seconds(holder->lease_seconds())));
    }
    revision = entry.mod_revision();
    if (id_ == 0 && entry.lease() != 0) {
      id_ = entry.lease();
      SYMM_RETURN_IF_ERROR(Renew(etcd));
    }
  }
  if (id_ == 0) {
    SYMM_ASSIGN_OR_RETURN(const pb::LeaseResponse granted, etcd.Grant(asked_));
    id_ = granted.id();
    granted_at_ = Now();
    NoteContact(granted);
  }
  record_.set_lease_seconds(absl::ToInt64Seconds(length_));
  pb::TxnRequest request;
  AddCondition(request, key_, revision);
  AddPut(request, key_, Wrap(record_.SerializeAsString()), id_);
  SYMM_ASSIGN_OR_RETURN(const pb::TxnResponse claimed, etcd.Commit(request));
  if (!claimed.succeeded())
    return absl::UnavailableError("the key " + Quote(key_) + " changed while it was being claimed");
  claimed_at_ = claimed.header().revision();
  return absl::OkStatus();
}

absl::Status Lease::GiveUp(Etcd& etcd) {
  if (id_ == 0) return absl::OkStatus();
  if (claimed_at_ != 0) {
    record_.set_stopping(true);
    pb::TxnRequest request;
    AddCondition(request, key_, claimed_at_);
    AddPut(request, key_, Wrap(record_.SerializeAsString()), id_);
    SYMM_RETURN_IF_ERROR(etcd.Commit(request).status());
  }
  return etcd.Revoke(id_);
}

}  // namespace symm::daemon

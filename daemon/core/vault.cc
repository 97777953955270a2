#include "daemon/core/vault.h"

#include <algorithm>

#include "platform/shared_memory.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

void Tell(const char* kind, const QualifiedName& name, const Retained& buffer,
          const std::string& what, Outbox& outbox) {
  outbox.Tell(kind, name, buffer.record.id(), 0,
              absl::StrFormat("retained buffer %s (id %d, %s, uid %d) %s", Quote(name.name),
                              buffer.record.id(), HumanBytes(buffer.record.buffer().bytes()),
                              name.space.uid, what));
}

absl::Status Owned(const Retained& buffer) {
  return Error(absl::StatusCode::kAlreadyExists, "pid %d owns it; that process must end first",
               buffer.record.pid());
}

absl::Duration LifetimeOf(const Retained& buffer) {
  return absl::Milliseconds(buffer.record.buffer().lifetime_ms());
}

}  // namespace

absl::Time Retained::expiry() const {
  if (!orphaned()) return absl::InfiniteFuture();
  return absl::UnixEpoch() + absl::Milliseconds(record.orphaned_at_ms()) + LifetimeOf(*this);
}

void Vault::Assign(Retained& buffer, const Owner& owner) const {
  buffer.client = owner.client;
  buffer.presumed_gone = absl::InfiniteFuture();
  buffer.record.set_owner(owner.instance);
  buffer.record.set_pid(owner.pid);
  buffer.record.set_ledger(owner.ledger);
  hooks_.keep(buffer.record, buffer.descriptor.get());
}

absl::StatusOr<v1::ClaimReply> Vault::Claim(
    const Namespace& space, const v1::RetainedBuffer& wanted, const Owner& owner,
    const std::function<std::set<uint64_t>(const Retained&)>& groups_of, Outbox& outbox) {
  v1::ClaimReply reply;
  const auto entry = buffers_.find({space, wanted.name()});
  if (entry == buffers_.end()) return reply;
  Retained& buffer = entry->second;
  if (!buffer.orphaned() && buffer.record.owner() != owner.instance) {
    if (buffer.client != 0 && !hooks_.is_exiting(buffer.record.pid())) return Owned(buffer);
    reply.set_wait(std::string(Owned(buffer).message()));
    return reply;
  }
  v1::RetainedBuffer& held = *buffer.record.mutable_buffer();
  if (held.bytes() != wanted.bytes() || held.device() != wanted.device() ||
      held.for_multicast() != wanted.for_multicast()) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "it has %d bytes on %s, %s SYMM_BUFFER_MULTICAST; ask for the same, or drop it",
                 held.bytes(), held.device(), held.for_multicast() ? "with" : "without");
  }
  held.set_lifetime_ms(wanted.lifetime_ms());
  if (buffer.orphaned()) buffer.earlier_groups = groups_of(buffer);
  reply.mutable_earlier_groups()->Add(buffer.earlier_groups.begin(), buffer.earlier_groups.end());
  Assign(buffer, owner);
  Tell("claimed", entry->first, buffer, absl::StrFormat("went to pid %d", owner.pid), outbox);
  *reply.mutable_buffer() = held;
  return reply;
}

absl::StatusOr<bool> Vault::Reclaim(const Namespace& space, const v1::RetainedBuffer& buffer,
                                    const Owner& owner) {
  const auto entry = buffers_.find({space, buffer.name()});
  if (entry == buffers_.end()) return false;
  Retained& held = entry->second;
  if (!held.orphaned() && held.record.owner() != owner.instance) return Owned(held);
  if (held.record.buffer().key() != buffer.key()) {
    return absl::AlreadyExistsError("another process has just retained a buffer of that name");
  }
  Assign(held, owner);
  return true;
}

void Vault::Keep(uint64_t id, const Namespace& space, const v1::RetainedBuffer& buffer,
                 UniqueFd descriptor, const Owner& owner, Outbox& outbox) {
  const QualifiedName name{space, buffer.name()};
  Retained& kept = buffers_[name];
  kept.record.set_format(kFormat);
  kept.record.set_id(id);
  kept.record.set_uid(space.uid);
  kept.record.set_job_key(space.job_key);
  *kept.record.mutable_buffer() = buffer;
  kept.descriptor = std::move(descriptor);
  Assign(kept, owner);
  Tell("retained", name, kept, absl::StrFormat("is owned by pid %d", owner.pid), outbox);
}

Retained* Vault::Restore(const v1::RetainedRecord& record, UniqueFd& descriptor) {
  const auto [entry, is_new] =
      buffers_.try_emplace({{record.uid(), record.job_key()}, record.buffer().name()});
  if (!is_new) return nullptr;
  entry->second = {record, std::move(descriptor)};
  return &entry->second;
}

absl::StatusOr<UniqueFd> Vault::Fetch(const QualifiedName& name, ClientId client) const {
  const auto entry = buffers_.find(name);
  if (entry == buffers_.end() || entry->second.client != client) {
    return Error(absl::StatusCode::kNotFound, "this client owns no retained buffer %s",
                 Quote(name.name));
  }
  return CopyDescriptor(entry->second.descriptor.get());
}

absl::Status Vault::Drop(const QualifiedName& name, ClientId client, Outbox& outbox) {
  const auto entry = buffers_.find(name);
  if (entry->second.client != 0 && entry->second.client != client) return Owned(entry->second);
  Tell("released", entry->first, entry->second, "was released", outbox);
  Erase(entry, outbox);
  return absl::OkStatus();
}

void Vault::Erase(Entry entry, Outbox& outbox) {
  hooks_.forget(entry->second.record.id());
  outbox.Discard(std::move(entry->second.descriptor));
  buffers_.erase(entry);
}

bool Vault::Disconnect(const Process& process) {
  bool any = false;
  for (auto& [name, buffer] : buffers_) {
    if (Process{name.space.uid, buffer.record.owner()} != process) continue;
    buffer.client = 0;
    any = true;
  }
  return any;
}

void Vault::Orphan(const Process& process, absl::Time now, Outbox& outbox) {
  for (auto entry = buffers_.begin(); entry != buffers_.end(); ++entry) {
    const Process owner{entry->first.space.uid, entry->second.record.owner()};
    if (owner == process && entry->second.client == 0) Orphan(entry, now, outbox);
  }
}

void Vault::Orphan(Entry entry, absl::Time now, Outbox& outbox) const {
  Retained& buffer = entry->second;
  buffer.presumed_gone = absl::InfiniteFuture();
  buffer.record.set_owner(0);
  buffer.record.set_orphaned_at_ms(absl::ToUnixMillis(now));
  hooks_.keep(buffer.record, buffer.descriptor.get());
  Tell("orphaned", entry->first, buffer,
       "waits " + HumanDuration(LifetimeOf(buffer)) + " for a new owner", outbox);
}

absl::Time Vault::Expire(absl::Time now, Outbox& outbox) {
  absl::Time soonest = absl::InfiniteFuture();
  for (auto next = buffers_.begin(); next != buffers_.end();) {
    const auto entry = next++;
    if (now >= entry->second.presumed_gone) Orphan(entry, now, outbox);
    if (now >= entry->second.expiry()) {
      Tell("expired", entry->first, entry->second, "was not claimed in time, and has been freed",
           outbox);
      Erase(entry, outbox);
    } else {
      soonest = std::min({soonest, entry->second.presumed_gone, entry->second.expiry()});
    }
  }
  return soonest;
}

}  // namespace symm::daemon

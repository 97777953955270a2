#include "daemon/core/retained/retained_buffers.h"

#include <algorithm>

#include "daemon/core/validation.h"
#include "platform/shared_memory.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

// Only the driver could tell a GPU segment's size, so for that the client's word is taken.
absl::Status CheckMemory(const v1::RetainedBuffer& buffer, const UniqueFd& descriptor) {
  if (!IsDescriptor(buffer.kind()) || buffer.bytes() > buffer.segment_bytes()) {
    return Invalid("a retained buffer needs a descriptor, of a segment that holds it");
  }
  if (buffer.kind() == v1::HANDLE_KIND_MEMFD &&
      SealedSize(descriptor.get()) != buffer.segment_bytes()) {
    return Invalid("the descriptor is not a sealed memfd of %d bytes", buffer.segment_bytes());
  }
  return absl::OkStatus();
}

// The daemon does not know which buffer a window has, so every group of the last owner's counts.
// A pid that has been reused only adds groups.
std::set<uint64_t> GroupsThatMayReach(const Retained& buffer, const Namespace& space,
                                      const GroupTable& groups) {
  const auto was_owner = [&](const Member& member) {
    return member.info.pid() == buffer.record.pid();
  };
  std::set<uint64_t> ids;
  for (const auto& [key, group] : groups) {
    if (key.space != space || std::cmp_equal(ids.size(), kMaxListed / 2)) continue;
    if (buffer.earlier_groups.contains(key.id) || std::ranges::any_of(group.members(), was_owner))
      ids.insert(key.id);
  }
  return ids;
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

void RetainedBuffers::Log(const char* kind, Entry entry, const std::string& what) const {
  const auto& [name, buffer] = *entry;
  outbox_.Log(kind, name, buffer.record.id(), 0,
              absl::StrFormat("retained buffer %s (id %d, %s, uid %d) %s", Quote(name.name),
                              buffer.record.id(), HumanBytes(buffer.record.buffer().bytes()),
                              name.space.uid, what));
}

absl::Status RetainedBuffers::CheckLifetime(const v1::RetainedBuffer& buffer) const {
  const absl::Duration lifetime = absl::Milliseconds(buffer.lifetime_ms());
  const absl::Duration limit = quotas_.limits().retained_lifetime;
  if (lifetime <= limit) return absl::OkStatus();
  return Invalid(
      "a lifetime of %s is over the limit of %s; use less, or raise symmd's max-retained-lifetime",
      HumanDuration(lifetime), HumanDuration(limit));
}

void RetainedBuffers::Assign(Retained& buffer, const Client& owner) const {
  buffer.client = owner.id;
  buffer.presumed_gone = absl::InfiniteFuture();
  buffer.record.set_owner(owner.instance);
  buffer.record.set_pid(owner.pid);
  buffer.record.set_state_id(state_id_);
  hooks_.keep(buffer.record, buffer.descriptor->get());
}

absl::StatusOr<v1::ClaimReply> RetainedBuffers::Claim(const Client& caller,
                                                      const v1::RetainedBuffer& wanted,
                                                      const GroupTable& groups) {
  SYMM_RETURN_IF_ERROR(Validate(wanted));
  SYMM_RETURN_IF_ERROR(CheckLifetime(wanted));
  v1::ClaimReply reply;
  const auto entry = buffers_.find({caller.space, wanted.name()});
  if (entry == buffers_.end()) return reply;
  Retained& buffer = entry->second;
  if (!buffer.orphaned() && buffer.record.owner() != caller.instance) {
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
  if (buffer.orphaned()) buffer.earlier_groups = GroupsThatMayReach(buffer, caller.space, groups);
  reply.mutable_earlier_groups()->Add(buffer.earlier_groups.begin(), buffer.earlier_groups.end());
  Assign(buffer, caller);
  Log("claimed", entry, absl::StrFormat("went to pid %d", caller.pid));
  *reply.mutable_buffer() = held;
  return reply;
}

absl::Status RetainedBuffers::Keep(Client& caller, const v1::KeepRequest& request) {
  SYMM_ASSIGN_OR_RETURN(HeldFd descriptor, caller.TakeDescriptor(request.ticket()));
  const v1::RetainedBuffer& buffer = request.buffer();
  SYMM_RETURN_IF_ERROR(Validate(buffer));
  const QualifiedName name{caller.space, buffer.name()};
  if (const auto entry = buffers_.find(name); entry != buffers_.end()) {
    Retained& held = entry->second;
    if (!held.orphaned() && held.record.owner() != caller.instance) return Owned(held);
    if (held.record.buffer().key() != buffer.key())
      return absl::AlreadyExistsError("another process has just retained a buffer of that name");
    Assign(held, caller);
    return absl::OkStatus();
  }
  const uid_t uid = caller.space.uid;
  SYMM_RETURN_IF_ERROR(CheckLifetime(buffer));
  SYMM_RETURN_IF_ERROR(CheckMemory(buffer, *descriptor));
  SYMM_RETURN_IF_ERROR(quotas_.CheckRoom(uid, &Quotas::retained_buffers));
  SYMM_RETURN_IF_ERROR(quotas_.CheckRoom(uid, &Quotas::retained_bytes, buffer.segment_bytes()));
  const auto entry = buffers_.try_emplace(name).first;
  Retained& kept = entry->second;
  kept.record.set_format(kFormat);
  kept.record.set_id(++last_id_);
  kept.record.set_uid(uid);
  kept.record.set_job_key(caller.space.job_key);
  *kept.record.mutable_buffer() = buffer;
  kept.descriptor = std::move(descriptor);
  Assign(kept, caller);
  Log("retained", entry, absl::StrFormat("is owned by pid %d", caller.pid));
  return absl::OkStatus();
}

absl::Status RetainedBuffers::Insert(const v1::RetainedRecord& record, UniqueFd descriptor,
                                     absl::Time presumed_gone) {
  if (record.format() != kFormat) {
    return Error(absl::StatusCode::kUnimplemented,
                 "a retained buffer is stored in format %d, and this symmd reads format %d",
                 record.format(), kFormat);
  }
  SYMM_RETURN_IF_ERROR(Validate(record.buffer()));
  SYMM_RETURN_IF_ERROR(CheckMemory(record.buffer(), descriptor));
  const QualifiedName name{{record.uid(), record.job_key()}, record.buffer().name()};
  if (buffers_.contains(name))
    return absl::AlreadyExistsError("two retained buffers are stored under one name");
  buffers_[name] = {record, outbox_.Hold(std::move(descriptor))};
  buffers_[name].presumed_gone = presumed_gone;
  last_id_ = std::max(last_id_, record.id());
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> RetainedBuffers::Fetch(const Client& caller,
                                                const std::string& name) const {
  const auto entry = buffers_.find({caller.space, name});
  if (entry == buffers_.end() || entry->second.client != caller.id) {
    return Error(absl::StatusCode::kNotFound, "this client owns no retained buffer %s",
                 Quote(name));
  }
  return CopyDescriptor(entry->second.descriptor->get());
}

absl::Status RetainedBuffers::Drop(const Client& caller, const v1::Selector& selector) {
  std::vector<Entry> selected;
  for (auto entry = buffers_.begin(); entry != buffers_.end(); ++entry) {
    const auto& [name, buffer] = *entry;
    if (caller.Sees(name.space) && Selects(selector, name.name, buffer.record.id()))
      selected.push_back(entry);
  }
  SYMM_RETURN_IF_ERROR(CheckSelection(selector, "retained buffer", selected.size()));
  const Entry entry = selected.front();
  if (entry->second.client != 0 && entry->second.client != caller.id) return Owned(entry->second);
  Log("released", entry, "was released");
  Erase(entry);
  return absl::OkStatus();
}

void RetainedBuffers::Erase(Entry entry) {
  hooks_.forget(entry->second.record.id());
  buffers_.erase(entry);
}

bool RetainedBuffers::Disconnect(const Process& process) {
  bool any = false;
  for (auto& [name, buffer] : buffers_) {
    if (Process{name.space.uid, buffer.record.owner()} != process) continue;
    buffer.client = 0;
    any = true;
  }
  return any;
}

void RetainedBuffers::Orphan(const Process& process, absl::Time now) {
  for (auto entry = buffers_.begin(); entry != buffers_.end(); ++entry) {
    const Process owner{entry->first.space.uid, entry->second.record.owner()};
    if (owner == process && entry->second.client == 0) Orphan(entry, now);
  }
}

void RetainedBuffers::Orphan(Entry entry, absl::Time now) const {
  Retained& buffer = entry->second;
  buffer.presumed_gone = absl::InfiniteFuture();
  buffer.record.set_owner(0);
  buffer.record.set_orphaned_at_ms(absl::ToUnixMillis(now));
  hooks_.keep(buffer.record, buffer.descriptor->get());
  Log("orphaned", entry, "waits " + HumanDuration(LifetimeOf(buffer)) + " for a new owner");
}

absl::Time RetainedBuffers::Expire(absl::Time now) {
  absl::Time soonest = absl::InfiniteFuture();
  for (auto next = buffers_.begin(); next != buffers_.end();) {
    const auto entry = next++;
    if (now >= entry->second.presumed_gone) Orphan(entry, now);
    if (now >= entry->second.expiry()) {
      Log("expired", entry, "was not claimed in time, and has been freed");
      Erase(entry);
    } else {
      soonest = std::min({soonest, entry->second.presumed_gone, entry->second.expiry()});
    }
  }
  return soonest;
}

}  // namespace symm::daemon

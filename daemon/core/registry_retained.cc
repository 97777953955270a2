// The requests for retained buffers.

#include <algorithm>

#include "daemon/core/transaction.h"
#include "daemon/core/validation.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

absl::Status CheckLifetime(const v1::RetainedBuffer& buffer, const Quotas& quotas) {
  const absl::Duration lifetime = absl::Milliseconds(buffer.lifetime_ms());
  if (lifetime <= quotas.retained_lifetime) return absl::OkStatus();
  return Invalid(
      "a lifetime of %s is over the limit of %s; use less, or raise symmd's max-retained-lifetime",
      HumanDuration(lifetime), HumanDuration(quotas.retained_lifetime));
}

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

}  // namespace

Vault::Owner Registry::AsOwner(ClientId client) const {
  const Client& caller = state_.clients.at(client);
  return {client, caller.instance, caller.pid, ledger_};
}

absl::StatusOr<v1::ClaimReply> Registry::ClaimRetained(ClientId client,
                                                       const v1::RetainedBuffer& wanted) {
  Transaction transaction(*this);
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  SYMM_RETURN_IF_ERROR(Validate(wanted));
  SYMM_RETURN_IF_ERROR(CheckLifetime(wanted, state_.quotas));
  const Namespace& space = state_.clients.at(client).space;
  // The daemon does not know which buffer a window has, so every group of the last owner's counts.
  // A pid that has been reused only adds groups.
  const auto groups_of = [&](const Retained& buffer) {
    const auto was_owner = [&](const Member& member) {
      return member.seat.pid() == buffer.record.pid();
    };
    std::set<uint64_t> ids;
    for (const auto& [key, group] : state_.groups) {
      if (key.space == space && std::cmp_less(ids.size(), kMaxListed / 2) &&
          (buffer.earlier_groups.contains(key.id) ||
           std::ranges::any_of(group.members(), was_owner)))
        ids.insert(key.id);
    }
    return ids;
  };
  return state_.vault.Claim(space, wanted, AsOwner(client), groups_of, transaction.outbox());
}

absl::Status Registry::KeepRetained(ClientId client, const v1::KeepRequest& request) {
  Transaction transaction(*this);
  return Keep(client, request, transaction.outbox());
}

absl::Status Registry::Keep(ClientId client, const v1::KeepRequest& request, Outbox& outbox) {
  SYMM_ASSIGN_OR_RETURN(UniqueFd descriptor, Redeem(client, request.ticket()));
  const auto keep = [&]() -> absl::Status {
    const v1::RetainedBuffer& buffer = request.buffer();
    const Namespace& space = state_.clients.at(client).space;
    SYMM_RETURN_IF_ERROR(Validate(buffer));
    SYMM_ASSIGN_OR_RETURN(const bool known, state_.vault.Reclaim(space, buffer, AsOwner(client)));
    if (known) return absl::OkStatus();
    SYMM_RETURN_IF_ERROR(CheckLifetime(buffer, state_.quotas));
    SYMM_RETURN_IF_ERROR(CheckMemory(buffer, descriptor));
    SYMM_RETURN_IF_ERROR(CheckRoom(state_, space.uid, Resource::kRetainedBuffers));
    SYMM_RETURN_IF_ERROR(
        CheckRoom(state_, space.uid, Resource::kRetainedBytes, buffer.segment_bytes()));
    state_.vault.Keep(++counters_.retained, space, buffer, std::exchange(descriptor, {}),
                      AsOwner(client), outbox);
    return absl::OkStatus();
  };
  absl::Status status = keep();
  outbox.Discard(std::move(descriptor));
  return status;
}

absl::Status Registry::DropRetained(ClientId client, const v1::Selector& selector) {
  Transaction transaction(*this);
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  std::vector<QualifiedName> names;
  for (const auto& [name, buffer] : state_.vault.buffers()) {
    if (state_.Sees(client, name.space) && Selects(selector, name.name, buffer.record.id()))
      names.push_back(name);
  }
  SYMM_RETURN_IF_ERROR(CheckSelection(selector, "retained buffer", names.size()));
  return state_.vault.Drop(names.front(), client, transaction.outbox());
}

absl::Status Registry::Restore(const v1::RetainedRecord& record, UniqueFd descriptor,
                               absl::Time now) {
  if (record.format() != Vault::kFormat) {
    return Error(absl::StatusCode::kUnimplemented,
                 "a retained buffer is stored in format %d, and this symmd reads format %d",
                 record.format(), Vault::kFormat);
  }
  SYMM_RETURN_IF_ERROR(Validate(record.buffer()));
  SYMM_RETURN_IF_ERROR(CheckMemory(record.buffer(), descriptor));
  Transaction transaction(*this);
  Retained* buffer = state_.vault.Restore(record, descriptor);
  if (buffer == nullptr)
    return absl::AlreadyExistsError("two retained buffers are stored under one name");
  counters_.retained = std::max(counters_.retained, record.id());
  if (!buffer->orphaned() && !absent_.contains({record.uid(), record.owner()})) {
    buffer->presumed_gone = record.ledger() == ledger_ ? now : now + Vault::kOwnerGrace;
  }
  return absl::OkStatus();
}

}  // namespace symm::daemon

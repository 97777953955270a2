// Making and releasing windows.

#include "daemon/core/transaction.h"
#include "daemon/core/validation.h"
#include "platform/shared_memory.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

// Memory that its owner could shrink would fault in the peers that had mapped it.
absl::Status CheckHostMemory(const PendingOffer& pending) {
  if (pending.request.has_error()) return absl::OkStatus();
  const v1::Offer& offer = pending.request.offer();
  for (int region = 0, next = 0; region < kRegionsPerOffer; ++region) {
    const v1::HandleKind kind = KindOf(offer, region);
    if (!IsDescriptor(kind)) continue;
    const int fd = pending.descriptors[next++].get();
    const uint64_t bytes = offer.regions(region).segment_bytes();
    if (kind == v1::HANDLE_KIND_MEMFD && SealedSize(fd) < bytes) {
      return Invalid("the descriptor is not a sealed memfd of at least %d bytes", bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace

// A mapping cannot be revoked, so a rank that the others have given up on keeps its access.
Group::Obstacle Registry::ObstacleIn(const Namespace& space) const {
  return [this, space](const v1::RendezvousRequest& request) -> absl::StatusOr<std::string> {
    if (request.has_error()) return "";
    GroupKey key{0, space};
    for (const uint64_t id : request.earlier_groups()) {
      key.id = id;
      const auto found = state_.groups.find(key);
      if (found == state_.groups.end()) continue;
      for (const Member& member : found->second.members()) {
        // One that has left has no work under way.
        if (member.state == MemberState::kLeft || !member.attached() ||
            !(member.lingering || member.excluded)) {
          continue;
        }
        const Group::Identity& identity = found->second.identity();
        if (found->second.IsStranded(member)) {
          return Error(absl::StatusCode::kUnavailable,
                       "%s of generation %d of %s is on a lost node, and may still write to the "
                       "buffer; use a new one",
                       member.Label(), identity.generation, Quote(identity.name));
        }
        return absl::StrFormat(
            "%s of generation %d of %s has not exited, and can still write to the buffer",
            member.Label(), identity.generation, Quote(identity.name));
      }
    }
    return "";
  };
}

void Registry::Offer(ClientId client, const v1::RendezvousRequest& request, absl::Time now,
                     Reply<v1::RendezvousReply> reply) {
  Transaction transaction(*this);
  const absl::StatusOr<Group*> group = FindGroup(client, request.member());
  absl::Status status = group.status();
  status.Update(Validate(request));
  if (status.ok()) status = state_.clients.at(client).set_ups.CheckNew(request.key());
  PendingOffer offer{request, {}, std::move(reply), now};
  for (const uint64_t ticket : request.tickets()) {
    absl::StatusOr<UniqueFd> descriptor = Redeem(client, ticket);
    status.Update(descriptor.status());
    if (descriptor.ok()) offer.descriptors.push_back(*std::move(descriptor));
  }
  if (status.ok()) status = CheckHostMemory(offer);
  if (status.ok()) status = (*group)->CheckRoomToOffer(request.number());
  if (status.ok() && !(*group)->rendezvous().contains(request.number())) {
    status = CheckRoom(state_, (*group)->identity().space.uid, Resource::kWindows,
                       (*group)->members().size());
  }
  if (status.ok() && (*group)->span() != nullptr && !request.has_error()) {
    if (const absl::Status crosses = CheckCrossesNodes(request.offer()); !crosses.ok())
      ToProto(crosses, offer.request.mutable_error());
  }
  if (status.ok()) {
    state_.clients.at(client).NoteSetUp(request.key());
    (*group)->Offer(std::move(offer), ObstacleIn((*group)->identity().space), now,
                    transaction.outbox());
  } else {
    transaction.outbox().Send(offer.reply, status);
    transaction.outbox().Discard(offer.descriptors);
  }
}

void Registry::Confirm(ClientId client, const v1::ConfirmRequest& request, Reply<v1::Empty> reply) {
  Transaction transaction(*this);
  if (const absl::StatusOr<Group*> group = FindGroup(client, request.member()); group.ok()) {
    (*group)->Confirm(request, std::move(reply), transaction.outbox());
  } else {
    transaction.outbox().Send(reply, group.status());
  }
}

void Registry::Multicast(ClientId client, const v1::MulticastRequest& request, absl::Time now,
                         Reply<v1::MulticastReply> reply) {
  std::optional<MulticastOrder> order;
  {
    Transaction transaction(*this);
    const absl::StatusOr<Group*> group = FindGroup(client, request.member());
    if (const absl::Status status = group.ok() ? Validate(request) : group.status(); status.ok()) {
      order = (*group)->StepMulticast(request, now, std::move(reply), transaction.outbox());
    } else {
      transaction.outbox().Send(reply, status);
    }
  }
  if (order.has_value()) state_.hooks.make_multicast(*order);
}

void Registry::DeliverMulticast(const MulticastOrder& order, const MulticastResult& result) {
  Transaction transaction(*this);
  const auto group = state_.groups.find({order.group_id, order.space});
  if (group == state_.groups.end()) return;
  group->second.DeliverMulticast(order.number, result, transaction.outbox());
}

absl::StatusOr<v1::ReleaseReply> Registry::Release(ClientId client,
                                                   const v1::ReleaseRequest& request) {
  if (request.items_size() > kMaxReleaseItems) {
    return Invalid("one call may release at most %d windows", kMaxReleaseItems);
  }
  Transaction transaction(*this);
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  const Client& caller = state_.clients.at(client);
  std::set<std::pair<Group*, int>> leavers;
  for (const auto& item : request.items()) {
    const int rank = item.member().rank();
    const auto found = state_.groups.find({item.member().group_id(), caller.space});
    if (found == state_.groups.end() ||
        !CheckRank(rank, static_cast<int>(found->second.members().size())).ok())
      continue;
    const Member& member = found->second.members()[rank];
    const bool has_left = member.state == MemberState::kLeft && member.lingering &&
                          !member.remote && member.seat.instance() == caller.instance;
    if (has_left) leavers.emplace(&found->second, rank);
    if (has_left || (member.present() && member.client == client))
      found->second.Release(rank, item.number());
  }
  for (const auto& [group, rank] : leavers) group->DetachIfDone(rank);
  if (!leavers.empty()) ForgetGroups(transaction.outbox());
  // Another namespace's groups look as if they had ended.
  v1::ReleaseReply reply;
  for (const auto& item : request.items()) {
    const auto group = state_.groups.find({item.member().group_id(), caller.space});
    reply.add_retired(group == state_.groups.end() || group->second.Retired(item.number()));
    reply.add_abandoned(group == state_.groups.end() || group->second.Abandoned(item.number()));
  }
  return reply;
}

void Registry::ExchangeExports(ClientId client, const v1::ExportsRequest& request,
                               Reply<v1::ExportsReply> reply) {
  Transaction transaction(*this);
  Exports::Descriptors descriptors;
  absl::Status redeemed;
  for (const auto& [id, ticket] : request.tickets()) {
    absl::StatusOr<UniqueFd> descriptor = Redeem(client, ticket);
    redeemed.Update(descriptor.status());
    if (descriptor.ok()) descriptors.emplace(id, *std::move(descriptor));
  }
  const auto exchange = [&] {
    SYMM_RETURN_IF_ERROR(redeemed);
    SYMM_ASSIGN_OR_RETURN(Group* const group, FindGroup(client, request.member()));
    if (group->span() != nullptr) return Invalid("a group that spans nodes has no exports");
    SYMM_RETURN_IF_ERROR(Validate(request, static_cast<int>(group->members().size())));
    // A program can do without exports, so they leave half of the quota to windows.
    if (const size_t growth = group->exports().Growth(request); growth > 0) {
      SYMM_RETURN_IF_ERROR(CheckRoom(state_, group->identity().space.uid, Resource::kWindows,
                                     growth + (state_.quotas.windows / 2)));
    }
    group->exports().Exchange(request, descriptors, std::exchange(reply, nullptr),
                              transaction.outbox());
    return absl::OkStatus();
  };
  if (const absl::Status refusal = exchange(); !refusal.ok())
    transaction.outbox().Send(reply, refusal);
  for (auto& [id, unused] : descriptors) transaction.outbox().Discard(std::move(unused));
}

}  // namespace symm::daemon

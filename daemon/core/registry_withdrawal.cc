// Set-ups that a rank gives up, or has waited for long enough.

#include <algorithm>

#include "daemon/core/transaction.h"
#include "daemon/core/validation.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

using Withdrawal = v1::ChannelRequest::Withdraw;

absl::Status FailureOf(const Member& member, const Withdrawal& withdrawal) {
  return Annotate(FromProto(withdrawal.cause()), member.Label() + " failed");
}

// What takes the place of a request that never came.
Arrival StandIn(ClientId id, const Client& client, const Withdrawal& withdrawal,
                const std::string& name, int size) {
  Arrival arrival{{.rank = withdrawal.rank(), .client = id}, {}, nullptr};
  arrival.member.seat.set_instance(client.instance);
  arrival.member.seat.set_pid(client.pid);
  arrival.request.set_name(name);
  arrival.request.set_size(size);
  arrival.request.set_rank(withdrawal.rank());
  arrival.request.set_timeout_ms(kMaxTimeoutMs);
  arrival.request.mutable_device()->set_uuid("none");
  arrival.withdrawal = FailureOf(arrival.member, withdrawal);
  return arrival;
}

}  // namespace

void Registry::Withdraw(ClientId client, const Withdrawal& withdrawal, absl::Time now) {
  Transaction transaction(*this);
  Outbox& outbox = transaction.outbox();
  if (!CheckClient(client).ok() || !Validate(withdrawal).ok()) return;
  Client& caller = state_.clients.at(client);
  const bool requested = caller.set_ups.Contains(withdrawal.key());
  caller.NoteSetUp(withdrawal.key());

  v1::MemberId member;
  member.set_group_id(withdrawal.group_id());
  member.set_rank(withdrawal.rank());
  Group* const group = FindGroup(client, member).value_or(nullptr);
  const bool numbered =
      withdrawal.kind() == Withdrawal::RENDEZVOUS || withdrawal.kind() == Withdrawal::SPLIT;
  const bool done = withdrawal.kind() != Withdrawal::RENDEZVOUS &&
                    WithdrawFromNewGroup(client, withdrawal, now, outbox);
  if (!done && numbered && group != nullptr) {
    Group::Withdrawal from{
        withdrawal.rank(),
        withdrawal.number(),
        {},
        requested,
        CheckRoom(state_, caller.space.uid, Resource::kWindows, group->members().size()).ok()};
    ToProto(FromProto(withdrawal.cause()), &from.cause);
    if (withdrawal.kind() == Withdrawal::SPLIT) {
      group->WithdrawFromSplit(from, now, outbox);
    } else {
      group->WithdrawFromRendezvous(from, now, outbox);
    }
  } else if (!done && !numbered && !requested) {
    Decline(client, withdrawal, group, now, outbox);
  }
  Tidy(now, outbox);
}

bool Registry::WithdrawFromNewGroup(ClientId client, const Withdrawal& withdrawal, absl::Time now,
                                    Outbox& outbox) {
  for (auto& [name, formation] : state_.formations) {
    for (Arrival& arrival : formation.arrivals()) {
      if (!arrival.Waits(client, withdrawal.key())) continue;
      formation.Withdraw(arrival, FailureOf(arrival.member, withdrawal), now);
      return true;
    }
  }
  for (auto& [key, group] : state_.groups) {
    for (Arrival& arrival : group.shrink().arrivals()) {
      if (!arrival.Waits(client, withdrawal.key())) continue;
      group.shrink().Withdraw(arrival, FailureOf(arrival.member, withdrawal), outbox);
      return true;
    }
    for (const Member& member : group.members()) {
      if (member.client != client || member.seat.key() != withdrawal.key() || !member.present())
        continue;
      group.WithdrawFromSeat(member.rank, FromProto(withdrawal.cause()), outbox);
      return true;
    }
  }
  return false;
}

// A rank that would have been refused a place must not fail the ranks that have one.
void Registry::Decline(ClientId client, const Withdrawal& withdrawal, Group* old, absl::Time now,
                       Outbox& outbox) {
  const Client& caller = state_.clients.at(client);
  QualifiedName name = caller.Qualify(withdrawal.name(), withdrawal.launch());
  int size = withdrawal.size();
  if (withdrawal.kind() == Withdrawal::JOIN) {
    if (!CheckVacant(name, withdrawal.rank()).ok()) return;
  } else {
    if (old == nullptr || old->members()[withdrawal.rank()].excluded) return;
    name = old->name();
    size = static_cast<int>(old->members().size());
  }
  Arrival arrival = StandIn(client, caller, withdrawal, name.name, size);
  if (withdrawal.kind() == Withdrawal::SHRINK) {
    arrival.request.mutable_succession();
    old->shrink().Add(std::move(arrival), now, outbox);
    return;
  }
  const auto open = state_.formations.find(name);
  if (open == state_.formations.end()
          ? CheckRoom(state_, caller.space.uid, Resource::kGroups).ok()
          : open->second.withdrawn() || !open->second.Has(withdrawal.rank())) {
    OpenFormation(name, withdrawal.rank(), now, outbox).Add(std::move(arrival), now);
  }
}

void Registry::NoteOverdue(ClientId client, const v1::ChannelRequest::Overdue& overdue,
                           absl::Time now) {
  const std::scoped_lock lock(mutex_);
  if (!CheckClient(client).ok()) return;
  const auto waits = [&](const Arrival& arrival) { return arrival.Waits(client, overdue.key()); };
  for (auto& [name, formation] : state_.formations) {
    if (std::ranges::any_of(formation.arrivals(), waits)) formation.NoteOverdue(now);
  }
  const auto found = state_.groups.find({overdue.group_id(), state_.clients.at(client).space});
  if (found != state_.groups.end() &&
      std::ranges::count(found->second.members(), client, &Member::client) > 0) {
    found->second.NoteOverdue(now);
  }
}

absl::Time Registry::WaitedUntil(const Formation& formation, absl::Time now) const {
  const auto times_out = [&](const Arrival& arrival) { return state_.TimesOut(arrival.member); };
  return !formation.verdict().ok() || std::ranges::any_of(formation.arrivals(), times_out)
             ? now
             : formation.overdue_at();
}

absl::Time Registry::WaitedUntil(const Group& group, absl::Time now) const {
  const auto times_out = [&](const Member& member) { return state_.TimesOut(member); };
  return std::ranges::any_of(group.members(), times_out) ? now : group.overdue_at();
}

}  // namespace symm::daemon

// Set-ups that a rank gives up, or has waited for long enough.

#include <algorithm>

#include "daemon/core/requests.h"
#include "daemon/core/validation.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

using Withdraw = v1::ChannelRequest::Withdraw;

// Returns whether the rank was waiting for a new group, or had just been given its place in one.
bool WithdrawFromNewGroup(State& state, ClientId client, const Withdraw& request, absl::Time now) {
  const absl::Status cause = FromProto(request.cause());
  for (auto& [name, formation] : state.formations) {
    for (Arrival& arrival : formation.arrivals()) {
      if (!arrival.Waits(client, request.key())) continue;
      formation.Withdraw(arrival, arrival.member.Blame(cause), now);
      return true;
    }
  }
  for (auto& [key, group] : state.groups) {
    for (Arrival& arrival : group.shrink().arrivals()) {
      if (!arrival.Waits(client, request.key())) continue;
      group.shrink().Withdraw(arrival, arrival.member.Blame(cause));
      return true;
    }
    for (const Member& member : group.members()) {
      if (member.client != client || member.info.key() != request.key() || !member.present())
        continue;
      if (group.broken().ok()) group.FallOutOfStep(member.Blame(cause));
      group.Depart(member.rank, MemberState::kLeft, /*lingers=*/false);
      return true;
    }
  }
  return false;
}

void WithdrawFromNumbered(State& state, Group& group, const Withdraw& request, bool requested,
                          absl::Time now) {
  const bool has_room =
      state.quotas.CheckRoom(group.space().uid, &Quotas::windows, group.size()).ok();
  Withdrawal withdrawal{request.rank(), request.number(), {}, requested, has_room};
  ToProto(FromProto(request.cause()), &withdrawal.cause);
  const absl::Status missed = request.kind() == Withdraw::SPLIT
                                  ? group.splits().Withdraw(withdrawal, now)
                                  : group.rendezvous().Withdraw(withdrawal, now);
  if (!missed.ok()) group.FallOutOfStep(OutOfStep(missed));
}

// What takes the place of a request that never came.
Arrival StandIn(const Client& caller, const Withdraw& request, const std::string& name, int size) {
  Arrival arrival{{.rank = request.rank(), .client = caller.id}, {}, nullptr};
  arrival.member.info.set_instance(caller.instance);
  arrival.member.info.set_pid(caller.pid);
  arrival.request.set_name(name);
  arrival.request.set_size(size);
  arrival.request.set_rank(request.rank());
  arrival.request.set_timeout_ms(kMaxTimeoutMs);
  arrival.request.mutable_device()->set_uuid("none");
  arrival.withdrawal = arrival.member.Blame(FromProto(request.cause()));
  return arrival;
}

// For a join, or a regrouping of `old`, whose request never came. A rank that would have been
// refused a place must not fail the ranks that have one.
void WithdrawInAdvance(State& state, const Client& caller, const Withdraw& request, Group* old,
                       absl::Time now) {
  QualifiedName name = caller.Qualify(request.name(), request.launch());
  int size = request.size();
  if (request.kind() == Withdraw::JOIN) {
    if (!state.groups.CheckVacant(name, request.rank()).ok()) return;
  } else {
    if (old == nullptr || old->members()[request.rank()].excluded) return;
    name = old->name();
    size = old->size();
  }
  Arrival arrival = StandIn(caller, request, name.name, size);
  if (request.kind() == Withdraw::SHRINK) {
    arrival.request.mutable_succession();
    old->shrink().Add(std::move(arrival), now);
    return;
  }
  const Formation* open = state.formations.Find(name);
  if (open == nullptr ? state.quotas.CheckRoom(caller.space.uid, &Quotas::groups).ok()
                      : open->withdrawn() || !open->Has(request.rank())) {
    state.formations.Add(name, std::move(arrival), now);
  }
}

}  // namespace

absl::Status HandleWithdraw(State& state, Client& caller, const Withdraw& request, absl::Time now) {
  SYMM_RETURN_IF_ERROR(Validate(request));
  const bool requested = caller.set_ups.Contains(request.key());
  caller.set_ups.Add(request.key());
  Group* const group = state.groups.FindHeld(caller, request).value_or(nullptr);
  const Withdraw::Kind kind = request.kind();
  if (kind != Withdraw::RENDEZVOUS && WithdrawFromNewGroup(state, caller.id, request, now))
    return absl::OkStatus();
  if (kind == Withdraw::RENDEZVOUS || kind == Withdraw::SPLIT) {
    if (group != nullptr) WithdrawFromNumbered(state, *group, request, requested, now);
  } else if (!requested) {
    WithdrawInAdvance(state, caller, request, group, now);
  }
  return absl::OkStatus();
}

absl::Status HandleOverdue(State& state, const Client& caller,
                           const v1::ChannelRequest::Overdue& request, absl::Time now) {
  const auto waits = [&](const Arrival& each) { return each.Waits(caller.id, request.key()); };
  for (auto& [name, formation] : state.formations) {
    if (std::ranges::any_of(formation.arrivals(), waits)) formation.NoteOverdue(now);
  }
  Group* group = state.groups.Find({request.group_id(), caller.space});
  if (group != nullptr && std::ranges::count(group->members(), caller.id, &Member::client) > 0)
    group->NoteOverdue(now);
  return absl::OkStatus();
}

}  // namespace symm::daemon

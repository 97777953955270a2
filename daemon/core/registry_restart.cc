// Learning what clients hold, after the daemon that they knew has gone.

#include <algorithm>

#include "daemon/core/transaction.h"
#include "daemon/core/validation.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {

absl::Status Registry::Announce(ClientId client, const v1::AnnounceRequest& request,
                                absl::Time now) {
  Transaction transaction(*this);
  Outbox& outbox = transaction.outbox();
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  absl::Status status;
  std::string name;
  if (request.has_retained()) {
    // The limit may be lower than the one that it was made under.
    v1::KeepRequest kept = request.retained();
    kept.mutable_buffer()->set_lifetime_ms(std::min<uint64_t>(
        kept.buffer().lifetime_ms(), absl::ToInt64Milliseconds(state_.quotas.retained_lifetime)));
    status = Keep(client, kept, outbox);
    name = kept.buffer().name();
  } else if (request.has_membership()) {
    status = Hear(client, request.membership(), now, outbox);
    name = request.membership().group().name();
  } else {
    return request.has_windows() ? Hear(client, request.windows())
                                 : Believe(client, request.done(), now, outbox);
  }
  // No caller is there to be told. An announcement that is merely malformed is not worth the log.
  if (absl::IsResourceExhausted(status) || absl::IsAlreadyExists(status)) {
    const Client& caller = state_.clients.at(client);
    outbox.Tell("refused", {caller.space, name}, 0, 0,
                absl::StrFormat("%s %s of pid %d (uid %d) was not taken over after a restart: %s",
                                request.has_retained() ? "retained buffer" : "group", Quote(name),
                                caller.pid, caller.space.uid, status.message()));
  }
  return status;
}

absl::Status Registry::Hear(ClientId client, const v1::AnnounceRequest::Membership& membership,
                            absl::Time now, Outbox& outbox) {
  std::unique_ptr<SharedMapping> page;
  if (membership.status_page_ticket() != 0) {
    SYMM_ASSIGN_OR_RETURN(page, RedeemPage(client, membership.status_page_ticket(), outbox));
  }
  SYMM_RETURN_IF_ERROR(Validate(membership));
  const Client& caller = state_.clients.at(client);
  if (caller.joining.has_value()) return Invalid("this client has finished announcing");
  const v1::JoinReply& told = membership.group();
  const GroupKey key{told.group_id(), caller.space};
  if (const auto known = state_.groups.find(key); known != state_.groups.end()) {
    return known->second.Hear(membership, caller.instance, client, std::move(page), outbox);
  }

  SYMM_RETURN_IF_ERROR(CheckRoom(state_, caller.space.uid, Resource::kGroups));
  SYMM_RETURN_IF_ERROR(CheckRoom(state_, caller.space.uid, Resource::kRanks, told.seats_size()));
  std::vector<Member> members;
  members.reserve(told.seats_size());
  for (int rank = 0; rank < told.seats_size(); ++rank) {
    members.push_back({.rank = rank,
                       .seat = told.seats(rank),
                       .device = told.devices(rank),
                       .state = MemberState::kUnknown,
                       .remote = told.seats(rank).node() != told.seats(told.rank()).node()});
  }
  const absl::Time formed =
      std::min(absl::UnixEpoch() + absl::Milliseconds(told.formed_at_ms() & INT64_MAX), now);
  const Group::Identity identity{key.id,
                                 caller.space,
                                 told.name(),
                                 told.generation(),
                                 formed,
                                 told.secret(),
                                 told.ledger(),
                                 told.scope(),
                                 /*recovered=*/true,
                                 caller.Qualify(told.name(), told.launch()).launch};
  Group& group =
      state_.groups.try_emplace(key, identity, std::move(members), counters_.window).first->second;
  absl::Status heard = group.Hear(membership, caller.instance, client, std::move(page), outbox);
  if (heard.ok()) {
    generations_.Note(group.name().InAnyLaunch(), told.generation());
    group.Tell("recovered", "was announced after a restart", outbox);
    if (group.span() != nullptr && group.span()->node != state_.cluster.node()) {
      group.Break(absl::UnavailableError("symmd has restarted, and is no longer node " +
                                         group.span()->node + " of an etcd"),
                  outbox);
    }
  } else {
    state_.groups.erase(key);
  }
  return heard;
}

absl::Status Registry::Hear(ClientId client, const v1::AnnounceRequest::Windows& windows) {
  SYMM_RETURN_IF_ERROR(Validate(windows));
  const Namespace& space = state_.clients.at(client).space;
  const auto found = state_.groups.find({windows.member().group_id(), space});
  const auto is_it = [&](const Member& member) {
    return member.rank == windows.member().rank() && member.client == client && member.unknown();
  };
  // Its client has lost only its connection, so this daemon knows its windows.
  const auto has_left = [&](const Member& member) {
    return member.rank == windows.member().rank() && member.state == MemberState::kLeft;
  };
  if (found != state_.groups.end() && std::ranges::any_of(found->second.members(), has_left))
    return absl::OkStatus();
  if (found == state_.groups.end() || std::ranges::none_of(found->second.members(), is_it)) {
    return Invalid("rank %d of group id %d is not being announced", windows.member().rank(),
                   windows.member().group_id());
  }
  Group& group = found->second;
  const auto is_new = [&](const auto& window) {
    return !group.windows().contains(window.number());
  };
  SYMM_RETURN_IF_ERROR(CheckRoom(state_, space.uid, Resource::kWindows,
                                 std::ranges::count_if(windows.windows(), is_new)));
  group.HearOfWindows(windows, state_.hooks);
  return absl::OkStatus();
}

absl::Status Registry::Believe(ClientId client, const v1::AnnounceRequest::Done& done,
                               absl::Time now, Outbox& outbox) {
  Client& caller = state_.clients.at(client);
  if (done.joining_size() > kMaxListed)
    return Invalid("a request may list at most %d joins", kMaxListed);
  // Done may be repeated, and what has been taken since then is not awaited.
  if (!caller.joining.has_value())
    caller.joining.emplace(done.joining().begin(), done.joining().end());
  absent_.erase(caller.process());
  for (auto& [key, group] : state_.groups) {
    for (const Member& member : group.members()) {
      if (member.client == client && member.unknown()) group.Believe(member.rank, outbox);
    }
  }
  state_.vault.Orphan(caller.process(), now, outbox);
  Tidy(now, outbox);
  return absl::OkStatus();
}

std::optional<Arrival> Registry::TakeRepeatOf(const Group& group, const Member& member) {
  // A replacement may have come from another launch.
  const QualifiedName name{group.identity().space, group.identity().name, group.identity().scope};
  for (auto open = state_.formations.lower_bound(name);
       open != state_.formations.end() && open->first.InAnyLaunch() == name.InAnyLaunch(); ++open) {
    std::optional<Arrival> repeat = open->second.TakeRepeat(member.seat);
    if (!repeat.has_value()) continue;
    if (!open->second.has_local_ranks()) state_.formations.erase(open);
    return repeat;
  }
  for (auto& [key, older] : state_.groups) {
    if (older.shrink().waiting() == 0 || older.name() != group.name()) continue;
    if (auto repeat = TakeRepeat(older.shrink().arrivals(), member.seat)) return repeat;
  }
  return std::nullopt;
}

void Registry::Reconcile(Group& group, Outbox& outbox) {
  for (const Member& member : group.members()) {
    if (!member.unknown() || member.testimony != nullptr || member.remote) continue;
    const Process process{group.identity().space.uid, member.seat.instance()};
    const auto connected = processes_.find(process);
    if (connected == processes_.end()) {
      if (group.identity().ledger == ledger_ && !absent_.contains(process))
        group.GiveUpOn(member.rank, outbox);
      continue;
    }
    const Client& client = state_.clients.at(connected->second);
    if (!client.joining.has_value()) continue;
    const bool ours = client.space == group.identity().space;
    if (std::optional<Arrival> repeat = ours ? TakeRepeatOf(group, member) : std::nullopt) {
      group.Reseat(member.rank, *std::move(repeat), outbox);
    } else if (!ours || !client.joining->contains(member.seat.key())) {
      group.Depart(member.rank, MemberState::kLeft, /*lingers=*/false, outbox);
    }
  }
}

}  // namespace symm::daemon

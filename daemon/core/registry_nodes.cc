// Joins and groups that have ranks on other nodes.

#include <algorithm>

#include "daemon/core/transaction.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

v1::Application ApplicationOf(const Formation& formation, uint64_t last_generation) {
  v1::Application application;
  application.set_attempt(formation.attempt());
  application.set_last_generation(last_generation);
  if (!formation.verdict().ok()) ToProto(formation.verdict(), application.mutable_doom());
  for (const Arrival& arrival : formation.arrivals()) {
    if (arrival.member.remote || application.applicants_size() > abi::kMaxRanks) continue;
    v1::Application::Applicant& applicant = *application.add_applicants();
    *applicant.mutable_seat() = arrival.member.seat;
    *applicant.mutable_request() = arrival.request;
    // These mean something only to this daemon.
    applicant.mutable_request()->clear_status_page_ticket();
    applicant.mutable_request()->clear_succession();
  }
  return application;
}

Outlook::Membership MembershipOf(Group& group, absl::Time now, absl::Time& due) {
  const Group::Identity& identity = group.identity();
  Outlook::Membership membership{.id = identity.id,
                                 .secret = identity.secret,
                                 .share = group.Share(now, due),
                                 .recovered = identity.recovered,
                                 .finished = group.FinishedHere()};
  membership.roster.set_generation(identity.generation);
  for (const Member& member : group.members()) {
    *membership.roster.add_seats() = member.seat;
    *membership.roster.add_devices() = member.device;
  }
  for (const auto& [node, peer] : group.span()->peers) {
    if (group.Attached(peer))
      membership.peers[node] = {peer.heard, group.span()->given_up.contains(node)};
  }
  return membership;
}

}  // namespace

void Registry::NoteCluster(v1::NodesReply cluster) {
  const std::scoped_lock lock(mutex_);
  state_.cluster = std::move(cluster);
}

bool Registry::Spans(const Namespace& space) const {
  const std::scoped_lock lock(mutex_);
  return state_.Spans(space);
}

absl::Status Registry::Explained(const absl::Status& verdict, const Namespace& space) const {
  if (!absl::IsDeadlineExceeded(verdict) || state_.cluster.node().empty()) return verdict;
  if (space.job_key.empty()) {
    return Error(verdict.code(), "%s; ranks on different nodes meet only under a job key",
                 verdict.message());
  }
  if (state_.cluster.etcd_error().empty() && !state_.cluster.unreadable().empty())
    return Error(verdict.code(), "%s; %s", verdict.message(), state_.cluster.unreadable(0));
  if (state_.cluster.etcd_error().empty()) return verdict;
  return Error(verdict.code(), "%s; this node is out of touch with the others: %s",
               verdict.message(), state_.cluster.etcd_error());
}

void Registry::Descend(const Group& parent, Formation formation, absl::Time now, Outbox& outbox) {
  QualifiedName name{parent.identity().space,
                     formation.arrivals().front().request.name(),
                     {},
                     parent.identity().launch};
  const auto remote = [&](int rank) { return parent.members()[rank].remote; };
  if (std::ranges::any_of(formation.origin().ranks, remote)) {
    name.scope = parent.identity().secret + formation.origin().how;
    formation.origin().group_id = parent.identity().id;
    if (const auto open = state_.formations.find(name);
        open != state_.formations.end() && open->second.withdrawn()) {
      Settle(name, open->second, now, outbox);
      state_.formations.erase(open);
    }
    if (!formation.settled() && !state_.formations.contains(name)) {
      state_.formations.emplace(name, std::move(formation));
      return;
    }
    formation.Cancel(Invalid("the ranks have already asked for this group"));
  }
  Settle(name, formation, now, outbox);
}

void Registry::CheckOrigin(const Namespace& space, Formation& formation) const {
  if (formation.origin().group_id == 0) return;
  const auto parent = state_.groups.find({formation.origin().group_id, space});
  if (parent == state_.groups.end()) return;
  for (const int rank : formation.origin().ranks) {
    const Member& member = parent->second.members()[rank];
    if (member.gone() || member.excluded)
      formation.Cancel(absl::AbortedError(member.Label() + " went while the new group formed"));
  }
  // A shrink starts with an abort, and needs no more of its parent.
  const bool splits = !formation.arrivals().front().request.has_succession();
  if (splits && !parent->second.broken().ok() && !absl::IsAborted(parent->second.broken()))
    formation.Cancel(parent->second.broken());
}

Outlook Registry::Look(absl::Time now) {
  const std::scoped_lock lock(mutex_);
  Outlook outlook{.awaits_clients = !absent_.empty()};
  for (auto& [name, refusal] : std::exchange(refusals_, {}))
    outlook.matters[name].refusals.push_back(std::move(refusal));
  for (const auto& [name, formation] : state_.formations) {
    if (!state_.Spans(name.space)) continue;
    outlook.matters[name].join = {ApplicationOf(formation, LastGeneration(name)),
                                  formation.latest_arrival()};
  }
  for (auto& [key, group] : state_.groups) {
    if (group.span() == nullptr || group.span()->node != state_.cluster.node() ||
        !state_.Spans(key.space)) {
      continue;
    }
    outlook.matters[{key.space, group.identity().name, group.identity().scope}].groups.push_back(
        MembershipOf(group, now, outlook.due));
  }
  return outlook;
}

std::optional<v1::Charter> Registry::HearOfJoin(const QualifiedName& name, uint64_t attempt,
                                                const Applications& others, absl::Time now) {
  Transaction transaction(*this);
  const auto open = state_.formations.find(name);
  if (open == state_.formations.end() || open->second.attempt() != attempt) return std::nullopt;
  Formation& formation = open->second;
  std::vector<Arrival> remote;
  uint64_t generation = LastGeneration(name);
  for (const auto& [node, application] : others) {
    generation = std::max(generation, application.last_generation());
    if (application.has_doom()) formation.Doom(FromProto(application.doom()), now);
    for (const auto& applicant : application.applicants()) {
      const v1::JoinRequest& request = applicant.request();
      remote.push_back({{.rank = request.rank(),
                         .seat = applicant.seat(),
                         .device = request.device(),
                         .remote = true},
                        request,
                        nullptr});
      remote.back().member.seat.set_node(node);
    }
  }
  formation.SetRemote(std::move(remote), now);

  std::optional<v1::Charter> roster;
  if (formation.complete() && !formation.settled()) {
    std::map<int, const Member*> members;
    for (const Arrival& arrival : formation.arrivals())
      members[arrival.member.rank] = &arrival.member;
    roster.emplace().set_generation(generation + 1);
    for (const auto& [rank, member] : members) {
      v1::Seat& seat = *roster->add_seats() = member->seat;
      if (!member->remote) seat.set_node(state_.cluster.node());
      *roster->add_devices() = member->device;
    }
    if (members.at(0)->remote) roster.reset();
  }
  Tidy(now, transaction.outbox());
  return roster;
}

void Registry::RefuseJoin(const QualifiedName& name, uint64_t attempt, const absl::Status& cause,
                          absl::Time now) {
  Transaction transaction(*this);
  const auto open = state_.formations.find(name);
  if (open == state_.formations.end() || open->second.attempt() != attempt) return;
  open->second.Cancel(cause);
  Tidy(now, transaction.outbox());
}

bool Registry::Adopt(const QualifiedName& name, const v1::Charter& charter,
                     const std::string& secret, absl::Time now) {
  Transaction transaction(*this);
  const auto open = state_.formations.find(name);
  if (open == state_.formations.end() || !open->second.verdict().ok()) return false;
  std::vector<Member> members;
  members.reserve(charter.seats_size());
  for (int rank = 0; rank < charter.seats_size(); ++rank) {
    const v1::Seat& seat = charter.seats(rank);
    members.push_back({.rank = rank,
                       .seat = seat,
                       .device = charter.devices(rank),
                       .remote = seat.node() != state_.cluster.node()});
  }
  std::vector<Arrival>& arrivals = open->second.arrivals();
  const auto seated = [&](const Arrival& arrival) {
    const Member& waiting = arrival.member;
    if (waiting.remote || arrival.request.size() != charter.seats_size()) return false;
    const Member& named = members[waiting.rank];
    return !named.remote && named.seat.instance() == waiting.seat.instance() &&
           named.seat.key() == waiting.seat.key();
  };
  const auto local = [](const Arrival& arrival) { return !arrival.member.remote; };
  const auto count = std::ranges::count_if(arrivals, seated);
  if (count != std::ranges::count_if(arrivals, local) ||
      count != std::ranges::count(members, false, &Member::remote)) {
    return false;
  }
  open->second.SetRemote({}, now);
  for (Arrival& arrival : arrivals) arrival.member.seat.set_node(state_.cluster.node());
  Found(name, {.generation = charter.generation(), .secret = secret}, std::move(members),
        open->second, now, transaction.outbox());
  state_.formations.erase(open);
  return true;
}

void Registry::HearFromNodes(const GroupKey& key, const Shares& shares, absl::Time now) {
  Group::Sequel sequel;
  {
    Transaction transaction(*this);
    const auto found = state_.groups.find(key);
    if (found == state_.groups.end() || found->second.span() == nullptr) return;
    sequel = found->second.HearFromNodes(shares, now, transaction.outbox());
    for (Formation& part : sequel.parts)
      Descend(found->second, std::move(part), now, transaction.outbox());
    Tidy(now, transaction.outbox());
  }
  for (const MulticastOrder& order : sequel.orders) state_.hooks.make_multicast(order);
}

void Registry::NoteFate(const GroupKey& key, const std::string& node, NodeFate fate,
                        absl::Time now) {
  Transaction transaction(*this);
  const auto found = state_.groups.find(key);
  if (found == state_.groups.end() || found->second.span() == nullptr) return;
  found->second.NoteFate(node, fate, transaction.outbox());
  Tidy(now, transaction.outbox());
}

}  // namespace symm::daemon

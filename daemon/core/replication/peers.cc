#include "daemon/core/replication/peers.h"

#include <algorithm>

#include "daemon/core/find_or_null.h"
#include "daemon/core/validation.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {

v1::GroupState::NumberSet ToBounds(const NumberSet& numbers) {
  v1::GroupState::NumberSet message;
  for (const auto& [first, end] : numbers.runs()) {
    message.add_bounds(first);
    message.add_bounds(end);
  }
  return message;
}

NumberSet FromBounds(const v1::GroupState::NumberSet& message) {
  NumberSet numbers;
  for (int i = 0; i + 1 < message.bounds_size(); i += 2)
    numbers.InsertRun(message.bounds(i), message.bounds(i + 1));
  return numbers;
}

Peers::Peers(Group& group) : group_(group) {
  for (const Member& member : group.members()) {
    if (member.remote) {
      peers_[member.info.node()].ranks.push_back(member.rank);
      group.windows().Pin(member.rank, NumberSet::All());
    } else {
      own_node_ = member.info.node();
    }
  }
}

bool Peers::Accept(const std::string& node, const v1::GroupState& state) {
  Peer* peer = FindAttached(node);
  if (peer == nullptr) return false;
  if (const absl::Status valid = Validate(state, peer->ranks, group_.size()); !valid.ok()) {
    GiveUp(node, absl::StrFormat("sent what makes no sense: %s", valid.message()));
    return false;
  }
  peer->heard = true;
  peer->published.InsertAll(FromBounds(state.published()));
  peer->settled.InsertAll(FromBounds(state.settled()));
  peer->splits_done.InsertAll(FromBounds(state.splits_done()));
  peer->multicasts.clear();
  peer->splits.clear();
  for (const auto& told : state.multicasts()) peer->multicasts.insert(told.number());
  for (const auto& told : state.splits()) peer->splits.insert(told.number());

  const NumberSet released_before = peer->released;
  peer->released.InsertAll(FromBounds(state.released()));
  NumberSet kept = NumberSet::All();
  kept.EraseAll(peer->released);
  for (const int rank : peer->ranks) {
    const Member& member = group_.members()[rank];
    if (member.unknown()) group_.MarkPresent(rank);
    if (member.attached() && peer->released != released_before)
      group_.windows().ReleaseAllBut(rank, kept);
  }
  return true;
}

void Peers::ApplyMembership(const std::string& node, const v1::GroupState& state) {
  const bool given_up = peers_.at(node).given_up;
  const bool went_on = std::ranges::count(state.given_up(), own_node_) > 0;
  const bool heeded = !went_on && !given_up;
  if (went_on && !given_up) StandDown(node);
  if (heeded && state.has_out_of_step()) group_.Break(FromProto(state.out_of_step()));
  for (const v1::GroupState::Departure& departure : state.departures()) {
    const Member& member = group_.members()[departure.rank()];
    if (!member.gone()) {
      group_.Depart(member.rank, departure.lost() ? MemberState::kLost : MemberState::kLeft,
                    /*lingers=*/true);
    }
    if (member.lingering && !departure.lingering()) group_.Detach(member.rank);
  }
  if (!heeded) return;
  for (const std::string& other : state.given_up()) GiveUp(other, "is lost, says node " + node);
  for (const int rank : state.excluded()) group_.Exclude(rank);
  if (state.abort() != 0) group_.Abort(state.abort());
}

void Peers::Describe(Snapshot::Group& snapshot) const {
  v1::GroupState& state = snapshot.state;
  for (const Member& member : group_.members()) {
    if (member.excluded) state.add_excluded(member.rank);
    if (member.remote || !member.gone()) continue;
    v1::GroupState::Departure& departure = *state.add_departures();
    departure.set_rank(member.rank);
    departure.set_lost(member.state == MemberState::kLost);
    departure.set_lingering(member.lingering);
  }
  state.set_abort(group_.abort_word());
  if (!group_.out_of_step().ok()) ToProto(group_.out_of_step(), state.mutable_out_of_step());
  for (const auto& [node, peer] : peers_) {
    if (peer.given_up) state.add_given_up(node);
    if (IsAttached(peer)) snapshot.peers[node] = {peer.heard, peer.given_up};
  }
  snapshot.finished = FinishedHere();
}

void Peers::ApplyAbsence(const std::string& node, Absence absence) {
  const Peer* peer = FindAttached(node);
  if (peer == nullptr) return;
  if (absence == Absence::kWentOn) StandDown(node);
  if (absence == Absence::kSilent || absence == Absence::kWentOn) {
    GiveUp(node, "is lost: its lease in etcd ended, or its ranks ended while its symmd was away");
    return;
  }
  if (absence == Absence::kWithdrew && !FinishedHere())
    GiveUp(node, "stopped waiting just as the group formed");
  for (const int rank : peer->ranks) {
    if (!group_.members()[rank].gone()) group_.Depart(rank, MemberState::kLeft, /*lingers=*/false);
    group_.Detach(rank);
  }
}

// The others may have regrouped already, so this node's ranks must not.
void Peers::StandDown(const std::string& node) {
  if (FinishedHere()) return;
  const auto own = std::ranges::find(group_.members(), false, &Member::remote);
  group_.set_loss("node " + node + " has given this node up for lost");
  group_.Abort(abi::AbortWord::kToRegroup | (peers_.at(node).ranks.front() + 1) |
               ((own->rank + 1) << 8));
  for (const Member& member : group_.members()) {
    if (!member.remote) group_.Exclude(member.rank);
  }
}

// A node that has only lost etcd still reaches this one's memory, so its ranks linger.
void Peers::GiveUp(const std::string& node, const std::string& why) {
  Peer* peer = FindAttached(node);
  if (peer == nullptr || std::exchange(peer->given_up, true)) return;
  const std::string sentence = "node " + node + " " + why;
  for (const int rank : peer->ranks) {
    const Member& member = group_.members()[rank];
    group_.MarkUnreachable(rank);
    if (member.gone()) continue;
    if (member.presumed_left) {
      group_.GiveUpOn(rank);
      continue;
    }
    if (group_.loss().empty()) group_.set_loss(sentence);
    group_.Break(absl::AbortedError(sentence + "; it had " + RankList(peer->ranks)));
    group_.Depart(rank, MemberState::kLost, /*lingers=*/true);
  }
}

bool Peers::AnyHas(NumberSet Peer::* set, uint64_t number) const {
  return std::ranges::any_of(
      peers_, [&](const auto& entry) { return (entry.second.*set).Contains(number); });
}

bool Peers::AllHave(NumberSet Peer::* set, uint64_t number) const {
  return std::ranges::all_of(peers_, [&](const auto& entry) {
    const Peer& peer = entry.second;
    return (peer.*set).Contains(number) || !IsAttached(peer) || peer.given_up;
  });
}

Peers::Peer* Peers::FindAttached(const std::string& node) {
  Peer* peer = FindOrNull(peers_, node);
  return peer != nullptr && IsAttached(*peer) ? peer : nullptr;
}

bool Peers::IsAttached(const Peer& peer) const {
  return std::ranges::any_of(peer.ranks,
                             [&](int rank) { return group_.members()[rank].attached(); });
}

bool Peers::FinishedHere() const {
  return std::ranges::all_of(group_.members(),
                             [](const Member& member) { return member.remote || member.gone(); });
}

}  // namespace symm::daemon

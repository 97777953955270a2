#include "daemon/core/replication/replica.h"

#include <algorithm>

#include "daemon/core/restart/recovery.h"
#include "proto/rules.h"

namespace symm::daemon {

Replica::Replica(Group& group) : group_(group) {
  for (const Member& member : group.members()) {
    if (!member.remote) local_ranks_.push_back(member.rank);
  }
  group.set_observer(*this);
}

// ---- Following the group ----

void Replica::OnWindowAdded(uint64_t number, Window& window) {
  published_.Insert(number);
  for (const Member& member : group_.members()) {
    if (member.remote)
      window.holders[member.rank] = group_.windows().pins(member.rank).Contains(number);
  }
  if (window.multicast_bytes == 0) {
    settled_.Insert(number);
  } else {
    group_.multicasts().Open(number);  // Another node may report first.
  }
}

void Replica::OnRendezvousFailed(uint64_t number, const absl::Status& cause) {
  if (settled_.Contains(number)) return;
  settled_.Insert(number);
  failed_rendezvous_[number].set_number(number);
  ToProto(cause, failed_rendezvous_[number].mutable_failure());
}

void Replica::AfterMulticastReport(const v1::MulticastRequest& report, absl::Time now) {
  MulticastRelay& relay = relays_[report.number()];
  relay.NoteLocal(report, static_cast<int>(local_ranks_.size()));
  relay.CatchUp(group_.multicasts().Open(report.number()), now);
}

void Replica::OnMulticastEnded(uint64_t number, const MulticastSetUp& set_up) {
  settled_.Insert(number);
  ended_multicasts_[number] = relays_[number].Describe(number, set_up);
  relays_.erase(number);
}

void Replica::BeforeSplit(uint64_t number) {
  if (MissedSplit(number)) group_.FallOutOfStep(OutOfStep(SplitCutShort()));
}

void Replica::OnSplitComplete(uint64_t number) {
  splits_done_.Insert(number);
  complete_splits_[number] = DescribeSplit(number);
}

void Replica::OnOutcomesLearnt(const NumberSet& rendezvous_over,
                               const NumberSet& rendezvous_succeeded,
                               const NumberSet& splits_over) {
  settled_.InsertAll(rendezvous_over);
  published_.InsertAll(rendezvous_succeeded);
  splits_done_.InsertAll(splits_over);
}

// ---- Telling other nodes ----

Snapshot::Group Replica::TakeSnapshot(absl::Time now, absl::Time& due) {
  const auto forget = [&](auto& kept, NumberSet Peers::Peer::* done) {
    std::erase_if(kept, [&](const auto& entry) { return peers_.AllHave(done, entry.first); });
  };
  forget(failed_rendezvous_, &Peers::Peer::settled);
  forget(ended_multicasts_, &Peers::Peer::settled);
  forget(complete_splits_, &Peers::Peer::splits_done);

  const GroupIdentity& identity = group_.identity();
  Snapshot::Group snapshot{
      .key = identity.key(), .secret = identity.secret, .recovered = identity.recovered};
  snapshot.roster.set_generation(identity.generation);
  for (const Member& member : group_.members()) {
    *snapshot.roster.add_ranks() = member.info;
    *snapshot.roster.add_devices() = member.device;
  }
  v1::GroupState& state = snapshot.state;
  DescribeOpenSetUps(now, due, state);
  for (const auto& [number, told] : failed_rendezvous_) {
    if (state.rendezvous_size() < 2 * kMostShown) *state.add_rendezvous() = told;
  }
  for (const auto& [number, told] : ended_multicasts_) *state.add_multicasts() = told;
  for (const auto& [number, told] : complete_splits_) *state.add_splits() = told;
  *state.mutable_published() = ToBounds(published_);
  *state.mutable_settled() = ToBounds(settled_);
  *state.mutable_released() = ToBounds(Released());
  *state.mutable_splits_done() = ToBounds(splits_done_);
  peers_.Describe(snapshot);
  return snapshot;
}

void Replica::DescribeOpenSetUps(absl::Time now, absl::Time& due, v1::GroupState& state) {
  const auto straggles = [&](absl::Time since) {
    if (now < since + kStraggling) due = std::min(due, since + kStraggling);
    return now >= since + kStraggling;
  };
  size_t bytes = 0;
  for (const auto& [number, open] : group_.rendezvous().all()) {
    if (state.rendezvous_size() == kMostShown || bytes > kOfferBytes) break;
    if (open.failed()) continue;
    v1::GroupState::Rendezvous told = DescribeRendezvous(number, straggles(open.phase_started()));
    bytes += told.ByteSizeLong();
    if (!told.offers().empty()) *state.add_rendezvous() = std::move(told);
  }
  for (const auto& [number, set_up] : group_.multicasts().all()) {
    if (state.multicasts_size() == kMostShown) break;
    v1::GroupState::Multicast told = relays_[number].Describe(number, set_up);
    if (!told.reports().empty()) *state.add_multicasts() = std::move(told);
  }
  for (const auto& [number, split] : group_.splits().all()) {
    if (state.splits_size() == kMostShown) break;
    v1::GroupState::Split told = DescribeSplit(number);
    const bool whole = std::cmp_equal(told.requests_size(), local_ranks_.size());
    if ((whole || straggles(split.started())) && !told.requests().empty())
      *state.add_splits() = std::move(told);
  }
}

v1::GroupState::Rendezvous Replica::DescribeRendezvous(uint64_t number, bool partly) const {
  const Rendezvous& open = group_.rendezvous().all().at(number);
  v1::GroupState::Rendezvous told;
  told.set_number(number);
  for (const int rank : local_ranks_) {
    const Rendezvous::Party& party = open.party(rank);
    if (!party.offered) continue;
    v1::RendezvousRequest& request = *told.add_offers();
    request.mutable_member()->set_rank(rank);
    request.set_number(number);
    request.set_name(open.name());
    request.set_timeout_ms(party.timeout_ms);
    *request.mutable_offer() = party.offer;
    if (party.confirmed) told.add_confirmed(rank);
  }
  if (partly) return told;
  if (std::cmp_less(told.offers_size(), local_ranks_.size())) told.clear_offers();
  if (std::cmp_less(told.confirmed_size(), local_ranks_.size())) told.clear_confirmed();
  return told;
}

v1::GroupState::Split Replica::DescribeSplit(uint64_t number) const {
  v1::GroupState::Split told;
  told.set_number(number);
  bool failed = false;
  for (const auto& [rank, arrival] : group_.splits().all().at(number).arrivals()) {
    if (group_.members()[rank].remote) continue;
    const v1::SplitRequest& request = arrival.request.request;
    v1::SplitRequest& shown = *told.add_requests();
    shown.mutable_member()->set_rank(rank);
    shown.set_number(number);
    shown.set_color(request.color());
    shown.set_key(request.key());
    shown.mutable_join()->set_timeout_ms(request.join().timeout_ms());
    if (request.has_error() && !std::exchange(failed, true))
      ToProto(FromProto(request.error()), shown.mutable_error());
  }
  return told;
}

NumberSet Replica::Released() const {
  std::bitset<abi::kMaxRanks> local;
  NumberSet released = settled_;
  released.InsertAll(published_);
  for (const int rank : local_ranks_) {
    if (group_.members()[rank].unknown()) return {};
    local.set(rank);
    released.EraseAll(group_.windows().pins(rank));
  }
  for (const auto& [number, window] : group_.windows().all()) {
    if ((window.holders & local).any()) released.Erase(number);
  }
  return released;
}

// ---- Hearing from other nodes ----

// States that come together may have been written in any order. So every offer counts before any
// confirmation, and every set-up before any departure: a rank that finishes and leaves must not
// fail a slower node.
std::vector<Formation> Replica::Apply(const GroupStates& states, absl::Time now) {
  std::vector<const GroupStates::value_type*> accepted;
  for (const auto& entry : states) {
    const auto& [node, state] = entry;
    if (!peers_.Accept(node, state)) continue;
    accepted.push_back(&entry);
    group_.rendezvous().NoteSucceeded(FromBounds(state.published()));
    for (const auto& told : state.rendezvous()) ApplyRendezvous(told, now);
  }
  FollowPublications();
  std::vector<Formation> parts;
  for (const auto* entry : accepted) ApplyMulticastsAndSplits(entry->second, now, parts);
  for (const auto* entry : accepted) peers_.ApplyMembership(entry->first, entry->second);
  FailMissedSetUps();
  return parts;
}

void Replica::ApplyRendezvous(const v1::GroupState::Rendezvous& told, absl::Time now) {
  const uint64_t number = told.number();
  if (published_.Contains(number) || settled_.Contains(number)) return;
  if (!group_.broken().ok()) return settled_.Insert(number);
  Rendezvous& open = group_.rendezvous().Open(number);
  for (const v1::RendezvousRequest& request : told.offers()) {
    PendingOffer offer{request, {}, nullptr, now};
    open.Offer(offer, now);
  }
  if (told.has_failure()) open.Fail(FromProto(told.failure()));
  for (const int rank : told.confirmed()) open.NoteConfirmed(rank);
  group_.rendezvous().Review(number);
}

// A node that has published a window has had every rank's confirmation, and shows its own no more.
void Replica::FollowPublications() {
  RendezvousTable& table = group_.rendezvous();
  std::vector<uint64_t> numbers;
  for (const auto& [number, open] : table.all()) {
    if (!open.failed() && peers_.AnyHas(&Peers::Peer::published, number)) numbers.push_back(number);
  }
  for (const uint64_t number : numbers) {
    Rendezvous& open = table.Open(number);
    if (open.offering()) {  // It was confirmed to an earlier daemon.
      table.Supersede(number);
      continue;
    }
    for (const Member& member : group_.members()) {
      if (member.remote) open.NoteConfirmed(member.rank);
    }
    table.Review(number);
  }
}

void Replica::ApplyMulticastsAndSplits(const v1::GroupState& state, absl::Time now,
                                       std::vector<Formation>& parts) {
  MulticastTable& multicasts = group_.multicasts();
  for (const v1::GroupState::Multicast& told : state.multicasts()) {
    const uint64_t number = told.number();
    if (!multicasts.all().contains(number) || !group_.windows().all().contains(number)) continue;
    relays_[number].Apply(told, multicasts.Open(number), now);
    multicasts.Review();
  }
  for (const v1::GroupState::Split& told : state.splits()) {
    for (const v1::SplitRequest& request : told.requests()) {
      if (!group_.broken().ok() || splits_done_.Contains(request.number())) break;
      for (Formation& part : group_.splits().Add({request}, now, nullptr))
        parts.push_back(std::move(part));
    }
  }
}

bool Replica::MissedSplit(uint64_t number) const {
  return std::ranges::any_of(peers_.all(), [&](const auto& entry) {
    return entry.second.splits_done.Contains(number) && !entry.second.splits.contains(number);
  });
}

// A node shows its part until all are done. If it is done and shows none, a daemon has restarted.
void Replica::FailMissedSetUps() {
  absl::Status missed;
  for (const auto& [number, split] : group_.splits().all()) {
    if (MissedSplit(number)) missed = SplitCutShort();
  }
  for (const auto& [number, set_up] : group_.multicasts().all()) {
    for (const auto& [node, peer] : peers_.all()) {
      if (peer.settled.Contains(number) && !peer.multicasts.contains(number)) {
        missed = absl::UnavailableError("symmd restarted on node " + node +
                                        " while multicast was being set up");
      }
    }
  }
  if (!missed.ok()) group_.FallOutOfStep(OutOfStep(missed));
}

}  // namespace symm::daemon

// Taking in what the other nodes of a group tell. A share may repeat what is known, or come late.

#include <algorithm>

#include "daemon/core/group.h"
#include "daemon/core/validation.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {

// Shares that come together may have been written in any order. So every offer counts before any
// confirmation, and every set-up before any departure: a rank that finishes and leaves must not
// fail a slower node.
Group::Sequel Group::HearFromNodes(const Shares& shares, absl::Time now, Outbox& outbox) {
  std::vector<const Shares::value_type*> taken;
  bool released = false;
  for (const auto& entry : shares) {
    const auto& [node, share] = entry;
    const auto found = span_->peers.find(node);
    if (found == span_->peers.end() || !Attached(found->second)) continue;
    Span::Peer& peer = found->second;
    if (const absl::Status valid = Validate(share, peer.ranks, members_.size()); !valid.ok()) {
      Strand(node, absl::StrFormat("sent what makes no sense: %s", valid.message()), outbox);
      continue;
    }
    taken.push_back(&entry);
    peer.heard = true;
    for (const int rank : peer.ranks) {
      if (members_[rank].unknown()) members_[rank].state = MemberState::kPresent;
    }
    peer.published.InsertAll(share.published());
    peer.settled.InsertAll(share.settled());
    peer.splits_done.InsertAll(share.splits_done());
    released |= peer.released.InsertAll(share.released());
    peer.multicasts.clear();
    peer.splits.clear();
    for (const auto& told : share.multicasts()) peer.multicasts.insert(told.number());
    for (const auto& told : share.splits()) peer.splits.insert(told.number());
    for (const auto& meeting : share.meetings()) HearMeeting(meeting, now, outbox);
  }
  FollowPublications(outbox);
  Sequel sequel;
  for (const auto* entry : taken) HearSetUps(entry->second, now, sequel, outbox);
  for (const auto* entry : taken) HearFates(entry->first, entry->second, outbox);
  FailMissedSetUps(outbox);
  if (released) {
    for (auto& [number, window] : windows_) NoteHolders(number, window);
    std::erase_if(windows_, [](const auto& entry) { return entry.second.holders.none(); });
  }
  return sequel;
}

void Group::HearMeeting(const v1::Share::Meeting& meeting, absl::Time now, Outbox& outbox) {
  const uint64_t number = meeting.number();
  if (span_->published.Contains(number) || span_->settled.Contains(number)) return;
  if (!broken_.ok()) {
    span_->settled.Insert(number);
    return;
  }
  if (!rendezvous_.contains(number)) rendezvous_.try_emplace(number, ++last_window_id_, members_);
  Rendezvous& open = rendezvous_.at(number);
  for (const v1::RendezvousRequest& request : meeting.offers()) {
    PendingOffer offer{request, {}, nullptr, now};
    open.Offer(offer, now, outbox);
  }
  if (meeting.has_failure()) open.Fail(FromProto(meeting.failure()), outbox);
  for (const int rank : meeting.confirmed()) open.ConfirmRemote(rank, outbox);
  Publish(number);
  ForgetFailures();
}

// A node that has published a window has had every rank's confirmation, and shows its own no more.
void Group::FollowPublications(Outbox& outbox) {
  for (auto next = rendezvous_.begin(); next != rendezvous_.end();) {
    const auto open = next++;
    const uint64_t number = open->first;
    const auto has_it = [&](const auto& entry) { return entry.second.published.Contains(number); };
    if (open->second.failed() || std::ranges::none_of(span_->peers, has_it)) continue;
    if (open->second.offering()) {  // It was confirmed to an earlier daemon.
      open->second.Supersede([&](PendingOffer& offer) { Conclude(offer, {}, outbox); }, outbox);
      rendezvous_.erase(open);
      continue;
    }
    for (const Member& member : members_) {
      if (member.remote) open->second.ConfirmRemote(member.rank, outbox);
    }
    Publish(number);
  }
}

void Group::HearSetUps(const v1::Share& share, absl::Time now, Sequel& sequel, Outbox& outbox) {
  for (const v1::Share::Multicast& told : share.multicasts()) {
    const auto open = multicasts_.find(told.number());
    if (open == multicasts_.end() || !windows_.contains(told.number())) continue;
    if (open->second.Hear(told, now, outbox)) sequel.orders.push_back(OrderFor(told.number()));
    ConcludeMulticasts();
  }
  for (const v1::Share::Split& told : share.splits()) {
    for (const v1::SplitRequest& wish : told.wishes()) {
      if (!broken_.ok() || span_->splits_done.Contains(wish.number())) break;
      for (Formation& part : AddWish({wish}, now, nullptr, outbox))
        sequel.parts.push_back(std::move(part));
    }
  }
}

bool Group::MissedSplit(uint64_t number) const {
  return std::ranges::any_of(span_->peers, [&](const auto& entry) {
    return entry.second.splits_done.Contains(number) && !entry.second.splits.contains(number);
  });
}

// A node shows its part until all are done. If it is done and shows none, a daemon has restarted.
void Group::FailMissedSetUps(Outbox& outbox) {
  absl::Status missed;
  for (const auto& [number, split] : splits_) {
    if (MissedSplit(number)) missed = SplitCutShort();
  }
  for (const auto& [number, set_up] : multicasts_) {
    for (const auto& [node, peer] : span_->peers) {
      if (peer.settled.Contains(number) && !peer.multicasts.contains(number)) {
        missed = absl::UnavailableError("symmd restarted on node " + node +
                                        " while multicast was being set up");
      }
    }
  }
  if (!missed.ok()) FallOutOfStep(OutOfStep(missed), outbox);
}

void Group::HearFates(const std::string& node, const v1::Share& share, Outbox& outbox) {
  const bool estranged = std::ranges::count(share.given_up(), span_->node) > 0;
  const bool heeded = !estranged && !span_->given_up.contains(node);
  if (estranged && !span_->given_up.contains(node)) StandDown(node, outbox);
  if (heeded && share.has_out_of_step()) Break(FromProto(share.out_of_step()), outbox);
  for (const v1::Share::Departure& departure : share.departures()) {
    const Member& member = members_[departure.rank()];
    if (!member.gone()) {
      Depart(member.rank, departure.lost() ? MemberState::kLost : MemberState::kLeft,
             /*lingers=*/true, outbox);
    }
    if (member.lingering && !departure.lingering()) Detach(member.rank);
  }
  if (!heeded) return;
  for (const std::string& other : share.given_up())
    Strand(other, "is lost, says node " + node, outbox);
  for (const int rank : share.excluded()) Exclude(rank, outbox);
  if (share.abort() != 0) Abort(share.abort(), outbox);
}

void Group::NoteFate(const std::string& node, NodeFate fate, Outbox& outbox) {
  const auto peer = span_->peers.find(node);
  if (peer == span_->peers.end() || !Attached(peer->second)) return;
  if (fate == NodeFate::kWentOn) StandDown(node, outbox);
  if (fate == NodeFate::kSilent || fate == NodeFate::kWentOn) {
    Strand(node, "is lost: its lease in etcd ended, or its ranks ended while its symmd was away",
           outbox);
    return;
  }
  if (fate == NodeFate::kWithdrew && !FinishedHere())
    Strand(node, "stopped waiting just as the group formed", outbox);
  for (const int rank : peer->second.ranks) {
    if (!members_[rank].gone()) Depart(rank, MemberState::kLeft, /*lingers=*/false, outbox);
    Detach(rank);
  }
}

// The others may have regrouped already, so this node's ranks must not.
void Group::StandDown(const std::string& node, Outbox& outbox) {
  if (FinishedHere()) return;
  const auto own = std::ranges::find(members_, false, &Member::remote);
  span_->loss = "node " + node + " has given this node up for lost";
  Abort(abi::AbortWord::kToRegroup | (span_->peers.at(node).ranks.front() + 1) |
            ((own->rank + 1) << 8),
        outbox);
  for (const Member& member : members_) {
    if (!member.remote) Exclude(member.rank, outbox);
  }
}

// A node that has only lost etcd still reaches this one's memory, so its ranks linger.
void Group::Strand(const std::string& node, const std::string& why, Outbox& outbox) {
  const auto peer = span_->peers.find(node);
  if (peer == span_->peers.end() || !Attached(peer->second) ||
      !span_->given_up.insert(node).second) {
    return;
  }
  const std::string sentence = "node " + node + " " + why;
  for (const int rank : peer->second.ranks) {
    if (members_[rank].gone()) continue;
    if (members_[rank].said_to_have_left) {
      GiveUpOn(rank, outbox);
      continue;
    }
    if (span_->loss.empty()) span_->loss = sentence;
    Break(absl::AbortedError(sentence + "; it had " + RankList(peer->second.ranks)), outbox);
    Depart(rank, MemberState::kLost, /*lingers=*/true, outbox);
  }
}

bool Group::IsStranded(const Member& member) const {
  return member.remote && member.lingering && span_->given_up.contains(member.seat.node());
}

void Group::NoteHolders(uint64_t number, Window& window) const {
  if (span_ == nullptr) return;
  for (const auto& [node, peer] : span_->peers) {
    const bool held = !peer.released.Contains(number);
    for (const int rank : peer.ranks) window.holders[rank] = held && members_[rank].attached();
  }
}

}  // namespace symm::daemon

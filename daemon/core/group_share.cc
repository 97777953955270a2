// What a group that spans nodes tells the others of this node's ranks.

#include <algorithm>

#include "daemon/core/group.h"
#include "proto/rules.h"

namespace symm::daemon {

bool Group::Attached(const Span::Peer& peer) const {
  return std::ranges::any_of(peer.ranks, [&](int rank) { return members_[rank].attached(); });
}

bool Group::FinishedHere() const {
  return std::ranges::all_of(members_,
                             [](const Member& member) { return member.remote || member.gone(); });
}

bool Group::AllPeersHave(Numbers Span::Peer::* set, uint64_t number) const {
  return std::ranges::all_of(span_->peers, [&](const auto& entry) {
    return (entry.second.*set).Contains(number) || !Attached(entry.second) ||
           span_->given_up.contains(entry.first);
  });
}

void Group::NoteFailure(uint64_t number, const absl::Status& cause) {
  if (span_->settled.Contains(number)) return;
  span_->settled.Insert(number);
  span_->failures[number].set_number(number);
  ToProto(cause, span_->failures[number].mutable_failure());
}

void Group::NoteProgress(const Testimony& testimony) {
  const auto over = [](const v1::AnnounceRequest::Progress& progress) {
    Numbers numbers;
    numbers.InsertRun(0, progress.last() + 1);
    for (const uint64_t number : progress.open()) numbers.Erase(number);
    return numbers;
  };
  span_->splits_done.InsertAll(over(testimony.splits).ToProto());
  Numbers made = over(testimony.rendezvous);
  span_->settled.InsertAll(made.ToProto());
  for (const uint64_t number : testimony.rendezvous.failed()) made.Erase(number);
  span_->published.InsertAll(made.ToProto());
}

v1::Share::Split Group::WishesIn(uint64_t number, const SplitGathering& split) const {
  v1::Share::Split told;
  told.set_number(number);
  bool failed = false;
  for (const auto& [rank, arrival] : split.arrivals()) {
    if (members_[rank].remote) continue;
    const v1::SplitRequest& request = arrival.request.request;
    v1::SplitRequest& wish = *told.add_wishes();
    wish.mutable_member()->set_rank(rank);
    wish.set_number(number);
    wish.set_color(request.color());
    wish.set_key(request.key());
    wish.mutable_join()->set_timeout_ms(request.join().timeout_ms());
    if (request.has_error() && !std::exchange(failed, true))
      ToProto(FromProto(request.error()), wish.mutable_error());
  }
  return told;
}

Numbers Group::Released() const {
  std::bitset<abi::kMaxRanks> local;
  Numbers released = span_->settled;
  released.InsertAll(span_->published.ToProto());
  for (const Member& member : members_) {
    if (member.remote) continue;
    if (member.unknown()) return {};
    local.set(member.rank);
    if (member.testimony == nullptr) continue;
    for (const uint64_t number : member.testimony->pinned) released.Erase(number);
  }
  for (const auto& [number, window] : windows_) {
    if ((window.holders & local).any()) released.Erase(number);
  }
  return released;
}

void Group::ShareSetUps(absl::Time now, absl::Time& due, v1::Share& share) const {
  const auto straggles = [&](absl::Time since) {
    if (now < since + Span::kStraggling) due = std::min(due, since + Span::kStraggling);
    return now >= since + Span::kStraggling;
  };
  size_t bytes = 0;
  for (const auto& [number, open] : rendezvous_) {
    if (share.meetings_size() == Span::kMostShown || bytes > Span::kOfferBytes) break;
    if (open.failed()) continue;
    v1::Share::Meeting meeting = open.Describe(straggles(open.phase_started()));
    bytes += meeting.ByteSizeLong();
    if (!meeting.offers().empty()) *share.add_meetings() = std::move(meeting);
  }
  for (const auto& [number, set_up] : multicasts_) {
    if (share.multicasts_size() == Span::kMostShown) break;
    v1::Share::Multicast told = set_up.Describe();
    told.set_number(number);
    if (!told.reports().empty()) *share.add_multicasts() = std::move(told);
  }
  for (const auto& [number, split] : splits_) {
    if (share.splits_size() == Span::kMostShown) break;
    if (!split.HasAllOfThisNode(members_) && !straggles(split.started())) continue;
    v1::Share::Split told = WishesIn(number, split);
    if (!told.wishes().empty()) *share.add_splits() = std::move(told);
  }
}

v1::Share Group::Share(absl::Time now, absl::Time& due) {
  const auto forget = [&](auto& kept, Numbers Span::Peer::* done) {
    std::erase_if(kept, [&](const auto& entry) { return AllPeersHave(done, entry.first); });
  };
  forget(span_->failures, &Span::Peer::settled);
  forget(span_->conclusions, &Span::Peer::settled);
  forget(span_->wishes, &Span::Peer::splits_done);

  v1::Share share;
  ShareSetUps(now, due, share);
  for (const auto& [number, failure] : span_->failures) {
    if (share.meetings_size() < 2 * Span::kMostShown) *share.add_meetings() = failure;
  }
  for (const auto& [number, conclusion] : span_->conclusions)
    (*share.add_multicasts() = conclusion).set_number(number);
  for (const auto& [number, wishes] : span_->wishes) *share.add_splits() = wishes;
  *share.mutable_published() = span_->published.ToProto();
  *share.mutable_settled() = span_->settled.ToProto();
  *share.mutable_released() = Released().ToProto();
  *share.mutable_splits_done() = span_->splits_done.ToProto();

  for (const Member& member : members_) {
    if (member.excluded) share.add_excluded(member.rank);
    if (member.remote || !member.gone()) continue;
    v1::Share::Departure& departure = *share.add_departures();
    departure.set_rank(member.rank);
    departure.set_lost(member.state == MemberState::kLost);
    departure.set_lingering(member.lingering);
  }
  share.set_abort(abort_word_);
  if (!span_->out_of_step.ok()) ToProto(span_->out_of_step, share.mutable_out_of_step());
  for (const std::string& node : span_->given_up) share.add_given_up(node);
  return share;
}

}  // namespace symm::daemon

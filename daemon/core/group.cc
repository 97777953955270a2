#include "daemon/core/group.h"

#include <algorithm>

#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

absl::Status ShutOut(int rank) {
  return Error(absl::StatusCode::kCancelled, "rank %d has been excluded by another rank", rank);
}

}  // namespace

Group::Group(Identity identity, std::vector<Member> members, uint64_t& last_window_id)
    : identity_(std::move(identity)),
      members_(std::move(members)),
      last_window_id_(last_window_id) {
  if (std::ranges::none_of(members_, &Member::remote)) return;
  span_ = std::make_unique<Span>();
  for (const Member& member : members_) {
    if (member.remote) span_->peers[member.seat.node()].ranks.push_back(member.rank);
    if (!member.remote) span_->node = member.seat.node();
  }
}

v1::JoinReply Group::ReplyTo(int rank) const {
  v1::JoinReply reply;
  reply.set_group_id(identity_.id);
  reply.set_generation(identity_.generation);
  reply.set_name(identity_.name);
  reply.set_rank(rank);
  reply.set_secret(identity_.secret);
  reply.set_scope(identity_.scope);
  reply.set_launch(identity_.launch);
  reply.set_ledger(identity_.ledger);
  reply.set_formed_at_ms(absl::ToUnixMillis(identity_.created));
  for (const Member& member : members_) {
    *reply.add_devices() = member.device;
    *reply.add_seats() = member.seat;
  }
  return reply;
}

void Group::Offer(PendingOffer offer, const Obstacle& obstacle, absl::Time now, Outbox& outbox) {
  held_back_.push_back(std::move(offer));
  ResumeOffers(obstacle, now, absl::InfinitePast(), outbox);
}

absl::Status Group::CheckRoomToOffer(uint64_t number) const {
  const size_t open = held_back_.size() + (rendezvous_.contains(number) ? 0 : rendezvous_.size());
  if (open < kMaxOpenRendezvous) return absl::OkStatus();
  return Error(absl::StatusCode::kResourceExhausted,
               "%d rendezvous are already waiting for other ranks", open);
}

void Group::ResumeOffers(const Obstacle& obstacle, absl::Time now, absl::Time waited_until,
                         Outbox& outbox) {
  held_back_.remove_if([&](PendingOffer& offer) {
    // One that was confirmed before a restart has been past this.
    const absl::StatusOr<std::string> found =
        broken_.ok() && !offer.request.confirmed() ? obstacle(offer.request) : "";
    if (!found.ok()) ToProto(found.status(), offer.request.mutable_error());
    offer.obstacle = found.value_or("");
    if (!offer.obstacle.empty()) {
      if (waited_until < offer.deadline()) return false;
      ToProto(absl::DeadlineExceededError(offer.obstacle + "; end it, or use a new buffer"),
              offer.request.mutable_error());
    }
    MakeOffer(offer, now, outbox);
    outbox.Discard(offer.descriptors);
    return true;
  });
}

void Group::MakeOffer(PendingOffer& offer, absl::Time now, Outbox& outbox) {
  const uint64_t number = offer.request.number();
  if (const auto& testimony = members_[offer.request.member().rank()].testimony) {
    testimony->pinned.erase(number);
  }
  std::optional<absl::Status> outcome = Concluded(&Testimony::rendezvous, number);
  // A rank's windows are announced before its testimony counts.
  if (!outcome.has_value() && windows_.contains(number)) outcome = absl::OkStatus();
  if (outcome.has_value()) {
    Conclude(offer, *outcome, outbox);
    return;
  }
  auto open = rendezvous_.find(number);
  if (open == rendezvous_.end()) {
    if (!broken_.ok() || refused_rendezvous_.numbers.Contains(number)) {
      outbox.Send(offer.reply, broken_.ok() ? refused_rendezvous_.cause : broken_);
      return;
    }
    open = rendezvous_.try_emplace(number, ++last_window_id_, members_).first;
  }
  open->second.Offer(offer, now, outbox);
  ForgetFailures();
}

void Group::Confirm(const v1::ConfirmRequest& request, Reply<v1::Empty> reply, Outbox& outbox) {
  const auto open = rendezvous_.find(request.number());
  if (open == rendezvous_.end()) {
    outbox.Send(reply, Invalid("rendezvous %d is not under way", request.number()));
    return;
  }
  open->second.Confirm(request.member().rank(), request, std::move(reply), outbox);
  Publish(request.number());
  ForgetFailures();
  if (span_ != nullptr) FailMissedSetUps(outbox);
}

void Group::Publish(uint64_t number) {
  const auto open = rendezvous_.find(number);
  if (!open->second.published()) return;
  Window& window = windows_.emplace(number, open->second.Outline()).first->second;
  rendezvous_.erase(open);
  if (span_ == nullptr) return;
  span_->published.Insert(number);
  NoteHolders(number, window);
  if (window.multicast_bytes == 0) {
    span_->settled.Insert(number);
  } else {
    OpenMulticast(number);
  }
}

MulticastSetUp& Group::OpenMulticast(uint64_t number) {
  const v1::MulticastStep last =
      number == kScratchNumber ? v1::MULTICAST_STEP_VERIFY : v1::MULTICAST_STEP_MAP;
  return multicasts_.try_emplace(number, members_, last).first->second;
}

MulticastOrder Group::OrderFor(uint64_t number) const {
  const Window& window = windows_.at(number);
  MulticastOrder order{identity_.id, number, window.kind, window.multicast_bytes};
  order.space = identity_.space;
  for (const Member& member : members_) order.gpus.push_back(member.device.uuid());
  return order;
}

std::optional<MulticastOrder> Group::StepMulticast(const v1::MulticastRequest& request,
                                                   absl::Time now, Reply<v1::MulticastReply> reply,
                                                   Outbox& outbox) {
  const uint64_t number = request.number();
  const auto window = windows_.find(number);
  absl::Status refusal = broken_;
  if (window == windows_.end() || window->second.multicast_bytes == 0) {
    refusal.Update(Invalid("rendezvous %d has no multicast object to set up", number));
  }
  if (!refusal.ok()) {
    outbox.Send(reply, refusal);
    return std::nullopt;
  }
  const bool due = OpenMulticast(number).Report(request, now, std::move(reply), outbox);
  ConcludeMulticasts();
  return due ? std::optional(OrderFor(number)) : std::nullopt;
}

void Group::DeliverMulticast(uint64_t number, const MulticastResult& result, Outbox& outbox) {
  const auto open = multicasts_.find(number);
  if (open != multicasts_.end()) open->second.Deliver(result, outbox);
  ConcludeMulticasts();
}

absl::StatusOr<UniqueFd> Group::FetchMulticast(uint64_t number) const {
  SYMM_RETURN_IF_ERROR(broken_);
  const auto open = multicasts_.find(number);
  if (open == multicasts_.end() || open->second.object() == nullptr ||
      !open->second.object()->descriptor.valid()) {
    return Invalid("rendezvous %d has no multicast descriptor on offer", number);
  }
  return CopyDescriptor(open->second.object()->descriptor.get());
}

void Group::ConcludeMulticasts() {
  std::erase_if(multicasts_, [&](const auto& entry) {
    const auto& [number, set_up] = entry;
    if (!set_up.concluded()) return false;
    if (span_ != nullptr) {
      span_->settled.Insert(number);
      span_->conclusions[number] = set_up.Describe();
    }
    if (const auto window = windows_.find(number); window != windows_.end()) {
      window->second.multicast_bytes = 0;
      window->second.multicast = set_up.object();
      window->second.no_multicast = set_up.no_multicast();
    }
    return true;
  });
}

std::vector<Formation> Group::Split(SplitWish wish, absl::Time now, Reply<v1::JoinReply> reply,
                                    Outbox& outbox) {
  const uint64_t number = wish.request.number();
  if (span_ != nullptr && MissedSplit(number)) FallOutOfStep(SplitCutShort(), outbox);
  absl::Status refusal =
      Concluded(&Testimony::splits, number).has_value() ? SplitCutShort() : broken_;
  if (refused_splits_.numbers.Contains(number)) refusal.Update(refused_splits_.cause);
  if (!refusal.ok()) {
    outbox.Send(reply, refusal);
    return {};
  }
  return AddWish(std::move(wish), now, std::move(reply), outbox);
}

absl::Status Group::CheckRoomToSplit(uint64_t number) const {
  if (splits_.contains(number) || splits_.size() < kMaxOpenRendezvous) return absl::OkStatus();
  return Error(absl::StatusCode::kResourceExhausted,
               "%d splits are already waiting for other ranks", splits_.size());
}

std::vector<Formation> Group::AddWish(SplitWish wish, absl::Time now, Reply<v1::JoinReply> reply,
                                      Outbox& outbox) {
  const uint64_t number = wish.request.number();
  SplitGathering& split = splits_.try_emplace(number, members_.size()).first->second;
  const int rank = wish.request.member().rank();
  const absl::Duration timeout = absl::Milliseconds(wish.request.join().timeout_ms());
  const bool last = split.Add(rank, std::move(wish), std::move(reply), now, timeout, outbox);
  AnswerIfFailed(members_, split, outbox);
  if (!last) return {};
  if (span_ != nullptr) {
    span_->splits_done.Insert(number);
    span_->wishes[number] = WishesIn(number, split);
  }
  std::vector<Formation> parts = Partition(identity_.name, members_, split, now, outbox);
  splits_.erase(number);
  return parts;
}

void Group::Release(int rank, uint64_t number) {
  if (const auto& testimony = members_[rank].testimony) testimony->pinned.erase(number);
  const auto window = windows_.find(number);
  if (window != windows_.end() && window->second.holders.reset(rank).none()) windows_.erase(window);
}

bool Group::Retired(uint64_t number) const {
  const auto holds = [&](const Member& member) {
    return IsStranded(member) && !span_->peers.at(member.seat.node()).released.Contains(number);
  };
  return Abandoned(number) && std::ranges::none_of(members_, holds);
}

bool Group::Abandoned(uint64_t number) const {
  const auto open = rendezvous_.find(number);
  if (open != rendezvous_.end() && !open->second.failed()) return false;
  if (span_ != nullptr && !AllPeersHave(&Span::Peer::released, number)) return false;
  const auto window = windows_.find(number);
  // After a restart, a rank may hold a window of which the daemon has not been told.
  return std::ranges::none_of(members_, [&](const Member& member) {
    return (window != windows_.end() && window->second.holders[member.rank] &&
            !IsStranded(member)) ||
           member.unknown() ||
           (member.testimony != nullptr && member.testimony->pinned.contains(number));
  });
}

// Only ever adds to what the page says: an earlier daemon may have written there too.
void Group::Inform(const Member& member) const {
  if (member.mapping == nullptr) return;
  abi::StatusPage& page = member.page();
  for (int word = 0; word < abi::RankSet::kWords; ++word) {
    __atomic_fetch_or(&page.lost.words[word], lost_.words[word], __ATOMIC_RELEASE);
    __atomic_fetch_or(&page.left.words[word], left_.words[word], __ATOMIC_RELEASE);
  }
  if (abort_word_ != 0 && abi::LoadWord(page.abort) == 0) abi::StoreWord(page.abort, abort_word_);
}

void Group::Depart(int rank, MemberState how, bool lingers, Outbox& outbox) {
  const bool lost = how == MemberState::kLost;
  Member& gone = members_[rank];
  gone.state = how;
  gone.lingering = true;
  gone.mapping.reset();
  (lost ? lost_ : left_).Insert(rank);
  for (const Member& member : members_) Inform(member);
  if (!lingers) Detach(rank);
  if (lost) Tell("lost", "lost " + gone.Label(), outbox);
  const absl::Status cause = absl::AbortedError(
      gone.Label() + (lost ? " died, or exited without leaving the group" : " has left the group"));
  shrink_.Dismiss(rank, cause, outbox);
  Break(cause, outbox);
  exports_.Forget(rank, outbox);
}

void Group::Detach(int rank) {
  members_[rank].lingering = false;
  if (const auto& testimony = members_[rank].testimony) testimony->pinned.clear();
  for (auto& [number, window] : windows_) window.holders.reset(rank);
  std::erase_if(windows_, [](const auto& entry) { return entry.second.holders.none(); });
}

void Group::Leave(int rank, bool keeps_windows, Outbox& outbox) {
  Depart(rank, MemberState::kLeft, keeps_windows, outbox);
  Release(rank, kScratchNumber);
  DetachIfDone(rank);
}

void Group::DetachIfDone(int rank) {
  const auto holds = [&](const auto& entry) { return entry.second.holders[rank]; };
  if (members_[rank].state == MemberState::kLeft && std::ranges::none_of(windows_, holds))
    Detach(rank);
}

void Group::Abort(uint64_t word, Outbox& outbox) {
  if (abort_word_ != 0) return;
  abort_word_ = word;
  for (const Member& member : members_) Inform(member);
  const absl::Status cause = ExplainAbort(word).status;
  Tell("aborted", absl::StrFormat("is over: %s", cause.message()), outbox);
  const bool by_rank = word <= members_.size();
  Break(by_rank ? absl::CancelledError(members_[word - 1].Label() + " aborted the group") : cause,
        outbox);
}

absl::Status Group::End(const v1::Succession& succession, Outbox& outbox) {
  const int caller = succession.member().rank();
  if (members_[caller].excluded) return ShutOut(caller);
  SYMM_RETURN_IF_ERROR(
      CheckExclusions({succession.exclude().data(), size_t(succession.exclude_size())}, caller,
                      static_cast<int>(members_.size())));
  for (const int rank : succession.exclude()) Exclude(rank, outbox);
  uint64_t word = abi::AbortWord::kToRegroup | (caller + 1);
  if (lost_.First() >= 0) {
    word |= abi::AbortWord::kWithoutLost | ((lost_.First() + 1) << 8);
  } else if (!succession.exclude().empty()) {
    word |= (succession.exclude(0) + 1) << 8;
  }
  Abort(word, outbox);
  return absl::OkStatus();
}

void Group::Exclude(int rank, Outbox& outbox) {
  if (members_[rank].gone() || std::exchange(members_[rank].excluded, true)) return;
  Tell("excluded", "goes on without " + members_[rank].Label(), outbox);
  shrink_.Dismiss(rank, ShutOut(rank), outbox);
}

void Group::FallOutOfStep(const absl::Status& cause, Outbox& outbox) {
  if (span_ != nullptr) span_->out_of_step.Update(cause);
  Break(cause, outbox);
}

void Group::Break(const absl::Status& cause, Outbox& outbox) {
  broken_.Update(cause);
  for (PendingOffer& offer : std::exchange(held_back_, {})) {
    outbox.Send(offer.reply, broken_);
    outbox.Discard(offer.descriptors);
  }
  for (auto& [number, rendezvous] : rendezvous_) rendezvous.Fail(broken_, outbox);
  for (auto& [number, set_up] : multicasts_) set_up.Fail(broken_, outbox);
  for (auto& [number, split] : splits_) split.Answer(broken_, outbox);
  exports_.Interrupt(outbox);
  multicasts_.clear();
  splits_.clear();
  ForgetFailures();
}

// A rank that missed a rendezvous may be late for it or may have skipped it. Nobody can tell which,
// so nobody can tell which of its later offers belong with the others'.
void Group::Expire(absl::Time now, absl::Time waited_until, Outbox& outbox) {
  absl::Status missed;
  for (auto& [number, open] : rendezvous_) missed.Update(open.Expire(waited_until, outbox));
  for (auto& [number, open] : multicasts_) missed.Update(open.Expire(now, waited_until, outbox));
  for (auto& [number, open] : splits_)
    missed.Update(open.Expire(waited_until, "ask to split", outbox));
  ConcludeMulticasts();
  shrink_.Expire(waited_until, outbox);
  if (!missed.ok()) FallOutOfStep(OutOfStep(missed), outbox);
}

void Group::ForgetFailures() {
  for (const auto& [number, rendezvous] : rendezvous_) {
    if (span_ != nullptr && rendezvous.failed()) NoteFailure(number, rendezvous.failure());
  }
  std::erase_if(rendezvous_, [](const auto& entry) { return entry.second.forgettable(); });
}

absl::Time Group::deadline() const {
  absl::Time soonest = shrink_.deadline();
  for (const PendingOffer& offer : held_back_) soonest = std::min(soonest, offer.deadline());
  for (const auto& [number, rendezvous] : rendezvous_) {
    soonest = std::min(soonest, rendezvous.deadline());
  }
  for (const auto& [number, set_up] : multicasts_) soonest = std::min(soonest, set_up.deadline());
  for (const auto& [number, split] : splits_) soonest = std::min(soonest, split.deadline());
  return soonest;
}

std::vector<Stall> Group::Stalls() const {
  std::vector<Stall> stalls;
  for (const PendingOffer& offer : held_back_) {
    const int rank = offer.request.member().rank();
    if (stalls.empty() || stalls.back().reason != offer.obstacle) {
      stalls.push_back(
          {"rendezvous " + Quote(offer.request.name()), {}, {}, offer.since, offer.obstacle});
    }
    std::vector<int>& waiting = stalls.back().waiting;
    if (const auto at = std::ranges::lower_bound(waiting, rank);
        at == waiting.end() || *at != rank) {
      waiting.insert(at, rank);
    }
  }
  for (const auto& [number, rendezvous] : rendezvous_) {
    if (!rendezvous.failed()) stalls.push_back(rendezvous.stall());
  }
  for (const auto& [number, set_up] : multicasts_) stalls.push_back(set_up.stall());
  for (const auto& [number, split] : splits_) {
    const auto failed = [](const auto& entry) { return entry.second.request.request.has_error(); };
    if (std::ranges::none_of(split.arrivals(), failed))
      stalls.push_back(split.stall(absl::StrFormat("split #%d", number)));
  }
  if (shrink_.waiting() > 0) stalls.push_back(shrink_.stall());
  std::erase_if(stalls, [](const Stall& stall) { return stall.waiting.empty(); });
  return stalls;
}

void Group::Tell(const char* kind, const std::string& what, Outbox& outbox) const {
  outbox.Tell(kind, name(), identity_.id, identity_.generation,
              absl::StrFormat("group %s (id %d, generation %d, uid %d) %s", Quote(identity_.name),
                              identity_.id, identity_.generation, identity_.space.uid, what));
}

size_t Group::CountRanks() const {
  size_t count = members_.size() + shrink_.waiting();
  for (const auto& [number, split] : splits_) count += split.waiting();
  return count;
}

size_t Group::CountWindows() const {
  const size_t set_ups = held_back_.size() + rendezvous_.size() + splits_.size();
  return windows_.size() + (set_ups * members_.size()) + exports_.Weight();
}

size_t Group::CountDescriptors() const {
  size_t count = exports_.CountDescriptors();
  for (const PendingOffer& offer : held_back_) count += offer.descriptors.size();
  for (const auto& [number, rendezvous] : rendezvous_) count += rendezvous.descriptors();
  return count;
}

}  // namespace symm::daemon

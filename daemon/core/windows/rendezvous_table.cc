#include "daemon/core/windows/rendezvous_table.h"

#include <algorithm>

#include "daemon/core/find_or_null.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {

absl::Status RendezvousTable::CheckRoom(uint64_t number) const {
  const size_t waiting = open_.contains(number) ? held_back_.size() : size();
  if (waiting < kMaxOpenSetUps) return absl::OkStatus();
  return Error(absl::StatusCode::kResourceExhausted,
               "%d rendezvous are already waiting for other ranks", waiting);
}

void RendezvousTable::Offer(PendingOffer offer, absl::Time now) {
  if (offer.blocker.empty()) return Make(offer, now);
  held_back_.push_back(std::move(offer));
}

void RendezvousTable::Resume(absl::Time now, absl::Time waited_until) {
  held_back_.remove_if([&](PendingOffer& offer) {
    if (!offer.blocker.empty()) {
      if (waited_until < offer.deadline()) return false;
      ToProto(absl::DeadlineExceededError(offer.blocker + "; end it, or use a new buffer"),
              offer.request.mutable_error());
    }
    Make(offer, now);
    return true;
  });
}

void RendezvousTable::Make(PendingOffer& offer, absl::Time now) {
  const uint64_t number = offer.request.number();
  windows_.Unpin(offer.request.member().rank(), number);
  absl::Status refusal = group_.broken;
  refusal.Update(withdrawn_.Check(number));
  if (const std::optional<absl::Status> outcome = KnownOutcome(number)) {
    AnswerRepeat(offer, *outcome);
  } else if (!refusal.ok() && !open_.contains(number)) {
    group_.outbox.Send(offer.reply, refusal);
  } else {
    Open(number).Offer(offer, now);
    ForgetFailures();
  }
}

std::optional<absl::Status> RendezvousTable::KnownOutcome(uint64_t number) const {
  if (const absl::Status* failure = FindOrNull(failed_, number)) return *failure;
  // Once all have offered it here, it takes its course.
  const Rendezvous* open = FindOrNull(open_, number);
  const bool succeeded = succeeded_.Contains(number) && (open == nullptr || open->offering());
  if (succeeded || windows_.all().contains(number)) return absl::OkStatus();
  return std::nullopt;
}

// No rank has a window until all have confirmed it.
void RendezvousTable::AnswerRepeat(PendingOffer& offer, const absl::Status& outcome) {
  const v1::RendezvousRequest& request = offer.request;
  absl::Status status = request.has_error() ? FromProto(request.error()) : outcome;
  if (request.confirmed()) {
    group_.observer->OnRendezvousRepeated(request.number());
  } else {
    status.Update(Invalid("rendezvous %d has already taken place", request.number()));
  }
  if (!status.ok()) return group_.outbox.Send(offer.reply, status);
  Window window = OutlineOf(++last_window_id_, request);
  window.holders.set(request.member().rank());
  windows_.Add(request.number(), window);
  v1::RendezvousReply reply;
  reply.set_published(true);
  group_.outbox.Send(offer.reply, reply);
}

void RendezvousTable::Supersede(uint64_t number) {
  const auto entry = open_.extract(number);
  const absl::Status outcome = KnownOutcome(number).value_or(absl::OkStatus());
  for (PendingOffer& offer : entry.mapped().Abandon()) AnswerRepeat(offer, outcome);
}

void RendezvousTable::Confirm(const v1::ConfirmRequest& request, Reply<v1::Empty> reply) {
  Rendezvous* open = FindOrNull(open_, request.number());
  if (open == nullptr)
    return group_.outbox.Send(reply, Invalid("rendezvous %d is not under way", request.number()));
  open->Confirm(request, std::move(reply));
  Review(request.number());
  group_.observer->AfterConfirm();
}

Rendezvous& RendezvousTable::Open(uint64_t number) {
  if (Rendezvous* open = FindOrNull(open_, number)) return *open;
  return open_.try_emplace(number, ++last_window_id_, group_).first->second;
}

void RendezvousTable::Review(uint64_t number) {
  if (open_.at(number).published()) windows_.Add(number, open_.extract(number).mapped().Outline());
  ForgetFailures();
}

void RendezvousTable::ForgetFailures() {
  for (const auto& [number, open] : open_) {
    if (open.failed()) group_.observer->OnRendezvousFailed(number, open.failure());
  }
  std::erase_if(open_, [](const auto& entry) { return entry.second.forgettable(); });
}

absl::Status RendezvousTable::Withdraw(const Withdrawal& withdrawal, absl::Time now) {
  const int rank = withdrawal.rank;
  const uint64_t number = withdrawal.number;
  absl::Status cause = group_.members[rank].Blame(FromProto(withdrawal.cause));
  windows_.Unpin(rank, number);
  const auto held = std::ranges::find_if(held_back_, [&](const PendingOffer& offer) {
    return offer.request.member().rank() == rank && offer.request.number() == number;
  });
  Rendezvous* open = FindOrNull(open_, number);
  if (held != held_back_.end()) {
    *held->request.mutable_error() = withdrawal.cause;
    Make(*held, now);
    held_back_.erase(held);
  } else if (open != nullptr && open->party(rank).offered) {
    open->Withdraw(rank, cause);
    ForgetFailures();
  } else if (const Window* window = windows_.Find(number)) {
    // Every rank has confirmed it. Multicast cannot fail for one window alone.
    if (window->multicast_bytes != 0 && group_.broken.ok()) return cause;
  } else if (!withdrawal.requested && group_.broken.ok() && withdrawn_.Check(number).ok()) {
    if (open == nullptr && !(withdrawal.has_room && CheckRoom(number).ok()))
      return withdrawn_.Add(number, cause, group_.spans_nodes());
    PendingOffer offer{{}, {}, [](const auto&) {}, now};
    offer.request.mutable_member()->set_rank(rank);
    offer.request.set_number(number);
    *offer.request.mutable_error() = withdrawal.cause;
    Make(offer, now);
  }
  return absl::OkStatus();
}

void RendezvousTable::Fail() {
  for (PendingOffer& offer : std::exchange(held_back_, {}))
    group_.outbox.Send(offer.reply, group_.broken);
  for (auto& [number, open] : open_) open.Fail(group_.broken);
  ForgetFailures();
}

absl::Status RendezvousTable::Expire(absl::Time now) {
  absl::Status missed;
  for (auto& [number, open] : open_) missed.Update(open.Expire(now));
  return missed;
}

absl::Time RendezvousTable::deadline() const {
  absl::Time soonest = SoonestDeadline(open_);
  for (const PendingOffer& offer : held_back_) soonest = std::min(soonest, offer.deadline());
  return soonest;
}

void RendezvousTable::AddStalls(std::vector<Stall>& stalls) const {
  for (const PendingOffer& offer : held_back_) {
    const int rank = offer.request.member().rank();
    if (stalls.empty() || stalls.back().reason != offer.blocker) {
      stalls.push_back(
          {"rendezvous " + Quote(offer.request.name()), {}, {}, offer.since, offer.blocker});
    }
    std::vector<int>& waiting = stalls.back().waiting;
    const auto at = std::ranges::lower_bound(waiting, rank);
    if (at == waiting.end() || *at != rank) waiting.insert(at, rank);
  }
  for (const auto& [number, open] : open_) {
    if (!open.failed()) stalls.push_back(open.stall());
  }
}

size_t RendezvousTable::CountDescriptors() const {
  size_t count = 0;
  for (const PendingOffer& offer : held_back_) count += offer.descriptors.size();
  for (const auto& [number, open] : open_) count += open.descriptors();
  return count;
}

}  // namespace symm::daemon

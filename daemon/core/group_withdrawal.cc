// Failing a set-up on every rank of a group, because one has given it up.
//
// A withdrawal that comes in place of its request takes that request's place, as an error, so the
// ranks' numbers stay in step.

#include <algorithm>

#include "daemon/core/group.h"
#include "proto/rules.h"

namespace symm::daemon {

absl::Status Group::CauseOf(const Withdrawal& withdrawal) const {
  return Annotate(FromProto(withdrawal.cause), members_[withdrawal.rank].Label() + " failed");
}

// Other nodes hear only of set-ups that were opened.
void Group::Refuse(Refusals& refusals, const Withdrawal& withdrawal, Outbox& outbox) {
  refusals.cause = CauseOf(withdrawal);
  if (span_ != nullptr || refusals.numbers.runs() == kMaxOpenRendezvous) {
    FallOutOfStep(OutOfStep(refusals.cause), outbox);
  } else {
    refusals.numbers.Insert(withdrawal.number);
  }
}

void Group::WithdrawFromRendezvous(const Withdrawal& withdrawal, absl::Time now, Outbox& outbox) {
  const uint64_t number = withdrawal.number;
  if (const auto& testimony = members_[withdrawal.rank].testimony) testimony->pinned.erase(number);
  const auto held = std::ranges::find_if(held_back_, [&](const PendingOffer& offer) {
    return offer.request.member().rank() == withdrawal.rank && offer.request.number() == number;
  });
  const auto open = rendezvous_.find(number);
  const auto window = windows_.find(number);
  if (held != held_back_.end()) {
    *held->request.mutable_error() = withdrawal.cause;
    MakeOffer(*held, now, outbox);
    outbox.Discard(held->descriptors);
    held_back_.erase(held);
  } else if (open != rendezvous_.end() && open->second.HasOffered(withdrawal.rank)) {
    open->second.Withdraw(withdrawal.rank, withdrawal.cause, outbox);
    ForgetFailures();
  } else if (window != windows_.end()) {
    // Every rank has confirmed it. Multicast cannot fail for one window alone.
    if (window->second.multicast_bytes != 0 && broken_.ok())
      FallOutOfStep(OutOfStep(CauseOf(withdrawal)), outbox);
  } else if (withdrawal.requested || !broken_.ok() ||
             refused_rendezvous_.numbers.Contains(number)) {
    return;
  } else if (open != rendezvous_.end() || (withdrawal.has_room && CheckRoomToOffer(number).ok())) {
    PendingOffer offer{{}, {}, [](const auto&) {}, now};
    offer.request.mutable_member()->set_rank(withdrawal.rank);
    offer.request.set_number(number);
    *offer.request.mutable_error() = withdrawal.cause;
    MakeOffer(offer, now, outbox);
  } else {
    Refuse(refused_rendezvous_, withdrawal, outbox);
  }
}

void Group::WithdrawFromSplit(const Withdrawal& withdrawal, absl::Time now, Outbox& outbox) {
  const uint64_t number = withdrawal.number;
  const auto open = splits_.find(number);
  if (open != splits_.end() && open->second.arrivals().contains(withdrawal.rank)) {
    SplitGathering::Arrival& arrival = open->second.arrivals().at(withdrawal.rank);
    if (!arrival.reply) return;
    // Another node may have acted on the request already.
    if (span_ != nullptr) return FallOutOfStep(OutOfStep(CauseOf(withdrawal)), outbox);
    *arrival.request.request.mutable_error() = withdrawal.cause;
    AnswerIfFailed(members_, open->second, outbox);
  } else if (withdrawal.requested || !broken_.ok() || refused_splits_.numbers.Contains(number)) {
    return;
  } else if (open != splits_.end() || (withdrawal.has_room && CheckRoomToSplit(number).ok())) {
    SplitWish wish;
    wish.request.mutable_member()->set_rank(withdrawal.rank);
    wish.request.set_number(number);
    wish.request.mutable_join()->set_timeout_ms(kMaxTimeoutMs);
    *wish.request.mutable_error() = withdrawal.cause;
    Split(std::move(wish), now, nullptr, outbox);
  } else {
    Refuse(refused_splits_, withdrawal, outbox);
  }
}

void Group::WithdrawFromSeat(int rank, const absl::Status& cause, Outbox& outbox) {
  if (broken_.ok()) FallOutOfStep(Annotate(cause, members_[rank].Label() + " failed"), outbox);
  Depart(rank, MemberState::kLeft, /*lingers=*/false, outbox);
}

}  // namespace symm::daemon

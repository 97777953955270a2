// Rebuilding a group from what its ranks say, after the daemon that formed it has gone.
//
// A set-up that was under way starts again from the offers. But the old daemon may have answered
// some ranks and not others. Each rank therefore says which set-ups are over for it, and a rank
// that repeats one of those gets the same outcome.

#include <algorithm>

#include "daemon/core/group.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {

absl::Status Group::Hear(const v1::AnnounceRequest::Membership& membership, uint64_t instance,
                         ClientId client, std::unique_ptr<SharedMapping> page, Outbox& outbox) {
  const v1::JoinReply& told = membership.group();
  if (!SameSecret(told.secret(), identity_.secret) ||
      std::cmp_greater_equal(told.rank(), members_.size()) ||
      members_[told.rank()].seat.instance() != instance || members_[told.rank()].remote) {
    return Error(absl::StatusCode::kPermissionDenied, "rank %d of group id %d is not this client's",
                 told.rank(), told.group_id());
  }
  Member& member = members_[told.rank()];
  if (member.state == MemberState::kLeft && page == nullptr) return absl::OkStatus();
  if (!member.unknown() || member.testimony != nullptr) {
    return Error(absl::StatusCode::kFailedPrecondition, "rank %d of group id %d has %s",
                 told.rank(), told.group_id(),
                 member.gone() ? "been given up for lost" : "already been announced");
  }
  const auto& open = membership.rendezvous().open();
  member.client = client;
  member.testimony = std::make_unique<Testimony>(Testimony{
      page == nullptr, membership.rendezvous(), membership.splits(), {open.begin(), open.end()}});
  member.mapping = std::move(page);
  for (Member& other : members_) {
    other.excluded |= std::ranges::count(membership.excluded(), other.rank) > 0;
    other.said_to_have_left |= std::ranges::count(membership.known_to_have_left(), other.rank) > 0;
  }
  if (membership.abort() != 0) Abort(membership.abort(), outbox);
  if (membership.out_of_step())
    FallOutOfStep(OutOfStep(absl::DeadlineExceededError("an earlier set-up was not finished")),
                  outbox);
  return absl::OkStatus();
}

void Group::HearOfWindows(const v1::AnnounceRequest::Windows& windows, const Hooks& hooks) {
  for (const auto& told : windows.windows()) {
    Window& window = windows_
                         .try_emplace(told.number(),
                                      Window{told.id(), told.name(), told.kind(), told.bytes(), {}})
                         .first->second;
    window.holders.set(windows.member().rank());
    NoteHolders(told.number(), window);
    window.no_multicast = Printable(told.no_multicast());
    if (!told.multicast() || window.multicast != nullptr) continue;
    window.multicast =
        members_.front().remote ? std::make_shared<MulticastObject>() : hooks.count_multicast();
  }
}

void Group::Believe(int rank, Outbox& outbox) {
  Member& member = members_[rank];
  member.state = MemberState::kPresent;
  Inform(member);
  if (span_ != nullptr) NoteProgress(*member.testimony);
  for (auto next = rendezvous_.begin(); next != rendezvous_.end();) {
    const auto open = next++;
    const auto outcome = Concluded(&Testimony::rendezvous, open->first);
    if (!outcome.has_value()) continue;
    open->second.Supersede([&](PendingOffer& offer) { Conclude(offer, *outcome, outbox); }, outbox);
    rendezvous_.erase(open);
  }
  for (auto next = splits_.begin(); next != splits_.end();) {
    const auto split = next++;
    if (!Concluded(&Testimony::splits, split->first).has_value()) continue;
    split->second.Answer(SplitCutShort(), outbox);
    splits_.erase(split);
  }
  if (member.testimony->left) Leave(rank, /*keeps_windows=*/true, outbox);
}

void Group::Disbelieve(int rank) {
  members_[rank].client = 0;
  members_[rank].testimony.reset();
  members_[rank].mapping.reset();
}

void Group::GiveUpOn(int rank, Outbox& outbox) {
  Depart(rank, members_[rank].said_to_have_left ? MemberState::kLeft : MemberState::kLost,
         /*lingers=*/false, outbox);
}

void Group::Reseat(int rank, Arrival arrival, Outbox& outbox) {
  Member& member = members_[rank];
  member.client = arrival.member.client;
  member.mapping = std::move(arrival.member.mapping);
  member.state = MemberState::kPresent;
  Inform(member);
  outbox.Send(arrival.reply, ReplyTo(rank));
}

std::optional<absl::Status> Group::Concluded(v1::AnnounceRequest::Progress Testimony::* which,
                                             uint64_t number) const {
  for (const Member& member : members_) {
    if (member.testimony == nullptr || member.unknown()) continue;
    const auto& progress = *member.testimony.*which;
    if (number > progress.last() || std::ranges::count(progress.open(), number) > 0) continue;
    if (std::ranges::count(progress.failed(), number) == 0) return absl::OkStatus();
    return absl::UnavailableError("it failed on " + member.Label() + " before symmd restarted");
  }
  if (span_ == nullptr || which != &Testimony::rendezvous) return std::nullopt;
  for (const auto& [node, peer] : span_->peers) {
    // Unless it is being mapped again, after a restart.
    const auto open = rendezvous_.find(number);
    if (peer.published.Contains(number) && (open == rendezvous_.end() || open->second.offering()))
      return absl::OkStatus();
  }
  return std::nullopt;
}

// No rank has a window until all have confirmed it.
void Group::Conclude(PendingOffer& offer, const absl::Status& outcome, Outbox& outbox) {
  const v1::RendezvousRequest& request = offer.request;
  absl::Status status = request.has_error() ? FromProto(request.error()) : outcome;
  if (!request.confirmed())
    status.Update(Invalid("rendezvous %d has already taken place", request.number()));
  if (span_ != nullptr && request.confirmed()) span_->settled.Insert(request.number());
  if (!status.ok()) {
    outbox.Send(offer.reply, status);
    return;
  }
  Window& window =
      windows_.try_emplace(request.number(), OutlineOf(++last_window_id_, request)).first->second;
  window.holders.set(request.member().rank());
  NoteHolders(request.number(), window);
  if (span_ != nullptr) span_->published.Insert(request.number());
  v1::RendezvousReply reply;
  reply.set_published(true);
  outbox.Send(offer.reply, reply);
}

absl::Status Group::SplitCutShort() {
  return absl::UnavailableError("symmd restarted when it had answered only some ranks");
}

}  // namespace symm::daemon

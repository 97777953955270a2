#include "daemon/core/group.h"

#include <algorithm>

#include "proto/rules.h"

namespace symm::daemon {

Group::Group(Identity identity, std::vector<Member> members)
    : identity_(std::move(identity)), members_(std::move(members)) {}

void Group::Offer(const v1::RendezvousRequest& request, std::vector<UniqueFd>& descriptors,
                  uint64_t& window_id, absl::Time now, Reply<v1::RendezvousReply> reply,
                  Outbox& outbox) {
  auto open = rendezvous_.find(request.number());
  if (open == rendezvous_.end()) {
    absl::Status refusal = broken_;
    if (windows_.contains(request.number())) {
      refusal.Update(Invalid("rendezvous %d has already taken place", request.number()));
    }
    if (rendezvous_.size() >= kMaxOpenRendezvous) {
      refusal.Update(Error(absl::StatusCode::kResourceExhausted,
                           "%d rendezvous are already waiting for other ranks",
                           rendezvous_.size()));
    }
    if (!refusal.ok()) {
      outbox.Send(reply, refusal);
      return;
    }
    open = rendezvous_.try_emplace(request.number(), window_id++, members_).first;
  }
  open->second.Offer(request.member().rank(), request, descriptors, now, std::move(reply), outbox);
  ForgetFailures();
}

void Group::Confirm(const v1::ConfirmRequest& request, Reply<v1::Empty> reply, Outbox& outbox) {
  const auto open = rendezvous_.find(request.number());
  if (open == rendezvous_.end()) {
    outbox.Send(reply, Invalid("rendezvous %d is not under way", request.number()));
    return;
  }
  Rendezvous& rendezvous = open->second;
  rendezvous.Confirm(request.member().rank(), request, std::move(reply), outbox);
  if (rendezvous.published()) {
    windows_.emplace(request.number(), rendezvous.Outline());
    rendezvous_.erase(open);
  }
  ForgetFailures();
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
  const v1::MulticastStep last =
      number == kScratchNumber ? v1::MULTICAST_STEP_VERIFY : v1::MULTICAST_STEP_MAP;
  MulticastSetUp& set_up = multicasts_.try_emplace(number, members_, last).first->second;
  const bool due = set_up.Report(request, now, std::move(reply), outbox);
  ConcludeMulticasts();
  if (!due) return std::nullopt;
  MulticastOrder order{identity_.id, number, window->second.kind, window->second.multicast_bytes};
  for (const Member& member : members_) order.gpus.push_back(member.device.uuid());
  return order;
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
  absl::Status refusal = broken_;
  if (!splits_.contains(number) && splits_.size() >= kMaxOpenRendezvous) {
    refusal.Update(Error(absl::StatusCode::kResourceExhausted,
                         "%d splits are already waiting for other ranks", splits_.size()));
  }
  if (!refusal.ok()) {
    outbox.Send(reply, refusal);
    return {};
  }
  SplitGathering& split = splits_.try_emplace(number, members_.size()).first->second;
  const int rank = wish.request.member().rank();
  const absl::Duration timeout = absl::Milliseconds(wish.request.join().timeout_ms());
  if (!split.Add(rank, std::move(wish), std::move(reply), now, timeout, outbox)) return {};
  std::vector<Formation> parts = Partition(identity_.name, members_, split, now, outbox);
  splits_.erase(number);
  return parts;
}

void Group::Release(int rank, uint64_t number) {
  const auto window = windows_.find(number);
  if (window != windows_.end() && window->second.holders.reset(rank).none()) windows_.erase(window);
}

bool Group::Retired(uint64_t number) const {
  const auto open = rendezvous_.find(number);
  return !windows_.contains(number) && (open == rendezvous_.end() || open->second.failed());
}

void Group::Depart(int rank, MemberState how, Outbox& outbox) {
  Member& gone = members_[rank];
  gone.state = how;
  gone.mapping.reset();
  (how == MemberState::kLost ? lost_ : left_).Insert(rank);
  for (const Member& member : members_) {
    for (int word = 0; member.present() && word < abi::RankSet::kWords; ++word) {
      abi::StoreWord(member.page().lost.words[word], lost_.words[word]);
      abi::StoreWord(member.page().left.words[word], left_.words[word]);
    }
  }
  for (auto& [number, window] : windows_) window.holders.reset(rank);
  std::erase_if(windows_, [](const auto& entry) { return entry.second.holders.none(); });
  Break(absl::AbortedError(gone.Label() + (how == MemberState::kLost
                                               ? " died, or exited without leaving the group"
                                               : " has left the group")),
        outbox);
}

void Group::Abort(int rank, Outbox& outbox) {
  if (std::exchange(aborted_, true)) return;
  for (const Member& member : members_) {
    if (member.present()) abi::StoreWord(member.page().abort, rank + 1);
  }
  Break(absl::CancelledError(members_[rank].Label() + " aborted the group"), outbox);
}

void Group::Break(const absl::Status& cause, Outbox& outbox) {
  broken_.Update(cause);
  for (auto& [number, rendezvous] : rendezvous_) rendezvous.Fail(broken_, outbox);
  for (auto& [number, set_up] : multicasts_) set_up.Fail(broken_, outbox);
  for (auto& [number, split] : splits_) split.Answer(broken_, outbox);
  multicasts_.clear();
  splits_.clear();
  ForgetFailures();
}

// A rank that missed a rendezvous may be late for it or may have skipped it. Nobody can tell which,
// so nobody can tell which of its later offers belong with the others'.
void Group::Expire(absl::Time now, Outbox& outbox) {
  absl::Status missed;
  for (auto& [number, rendezvous] : rendezvous_) missed.Update(rendezvous.Expire(now, outbox));
  for (auto& [number, set_up] : multicasts_) missed.Update(set_up.Expire(now, outbox));
  for (auto& [number, split] : splits_) missed.Update(split.Expire(now, "ask to split", outbox));
  ConcludeMulticasts();
  if (missed.ok()) return;
  Break(Annotate(missed, "the ranks are out of step, and must join again to make windows"), outbox);
}

void Group::ForgetFailures() {
  std::erase_if(rendezvous_, [](const auto& entry) { return entry.second.forgettable(); });
}

absl::Time Group::deadline() const {
  absl::Time soonest = absl::InfiniteFuture();
  for (const auto& [number, rendezvous] : rendezvous_) {
    soonest = std::min(soonest, rendezvous.deadline());
  }
  for (const auto& [number, set_up] : multicasts_) soonest = std::min(soonest, set_up.deadline());
  for (const auto& [number, split] : splits_) soonest = std::min(soonest, split.deadline());
  return soonest;
}

bool Group::empty() const { return std::ranges::none_of(members_, &Member::present); }

}  // namespace symm::daemon

#include "daemon/core/groups/shrink.h"

#include <algorithm>

#include "platform/text.h"

namespace symm::daemon {

bool Shrink::Waits(int rank) const {
  return std::ranges::any_of(arrivals_,
                             [&](const Arrival& each) { return each.member.rank == rank; });
}

absl::Status Shrink::withdrawal() const {
  absl::Status first;
  for (const Arrival& arrival : arrivals_) first.Update(arrival.withdrawal);
  return first;
}

void Shrink::AnswerIfWithdrawn() {
  const absl::Status cause = withdrawal();
  if (cause.ok()) return;
  for (Arrival& arrival : arrivals_) group_.outbox.Send(arrival.reply, cause);
}

void Shrink::Add(Arrival arrival, absl::Time now) {
  if (Waits(arrival.member.rank) && !withdrawal().ok()) arrivals_.clear();
  if (Waits(arrival.member.rank)) {
    group_.outbox.Send(arrival.reply,
                       Invalid("rank %d is already shrinking the group", arrival.member.rank));
    return;
  }
  if (arrivals_.empty()) started_ = now;
  deadline_ = std::min(deadline(), now + absl::Milliseconds(arrival.request.timeout_ms()));
  arrivals_.push_back(std::move(arrival));
  AnswerIfWithdrawn();
}

void Shrink::Withdraw(Arrival& arrival, const absl::Status& cause) {
  arrival.withdrawal = cause;
  AnswerIfWithdrawn();
}

void Shrink::Dismiss(int rank, const absl::Status& cause) {
  for (Arrival& arrival : arrivals_) {
    if (arrival.member.rank == rank) group_.outbox.Send(arrival.reply, cause);
  }
  std::erase_if(arrivals_, [&](const Arrival& arrival) { return arrival.member.rank == rank; });
  // The rest can go on without a rank that had withdrawn, but must ask again.
  if (withdrawal().ok())
    std::erase_if(arrivals_, [](const Arrival& arrival) { return !arrival.reply; });
}

void Shrink::Expire(absl::Time now) {
  if (now < deadline()) return;
  Fail(Error(absl::StatusCode::kDeadlineExceeded,
             "%s did not ask to shrink within %s; a rank that is stuck must be excluded",
             RankList(stall().missing), HumanDuration(deadline_ - started_)));
}

std::optional<Formation> Shrink::Conclude(absl::Time now) {
  if (arrivals_.empty() || !stall().missing.empty()) return std::nullopt;
  std::vector<Arrival> survivors = std::exchange(arrivals_, {});
  std::ranges::sort(survivors, {}, [](const Arrival& arrival) { return arrival.member.rank; });
  std::vector<int> ranks;
  for (const Member& member : group_.members) {
    if (!member.gone() && !member.excluded) ranks.push_back(member.rank);
  }
  std::optional<Formation> next(std::in_place, now, Origin{NumberList(ranks), ranks});
  for (Arrival& survivor : survivors) {
    const auto rank =
        static_cast<int>(std::ranges::find(ranks, survivor.member.rank) - ranks.begin());
    survivor.request.set_size(static_cast<int>(ranks.size()));
    survivor.request.set_rank(rank);
    survivor.member.rank = rank;
    next->Add(std::move(survivor), now);
  }
  return next;
}

Stall Shrink::stall() const {
  Stall stall{"the shrink", {}, {}, started_};
  for (const Member& member : group_.members) {
    if (member.gone() || member.excluded || member.remote) continue;
    (Waits(member.rank) ? stall.waiting : stall.missing).push_back(member.rank);
  }
  return stall;
}

}  // namespace symm::daemon

#include "daemon/core/groups/formation.h"

#include <algorithm>

#include "platform/text.h"

namespace symm::daemon {
namespace {

std::string SettingOf(const v1::JoinRequest& request, const std::string& key) {
  const auto found = request.settings().find(key);
  return found == request.settings().end() ? "none" : Quote(found->second);
}

}  // namespace

std::optional<Arrival> TakeRepeat(std::vector<Arrival>& arrivals, const v1::RankInfo& info) {
  const auto found = std::ranges::find_if(arrivals, [&](const Arrival& arrival) {
    return arrival.reply && arrival.member.present() && SameRequest(arrival.member.info, info);
  });
  if (found == arrivals.end()) return std::nullopt;
  std::optional<Arrival> taken(std::move(*found));
  arrivals.erase(found);
  return taken;
}

absl::Status Formation::CheckAgreement(const Arrival& arrival) const {
  if (arrivals_.empty()) return absl::OkStatus();
  const Arrival& first = arrivals_.front();
  const auto disagree = [&](const std::string& what, const std::string& theirs,
                            const std::string& firsts) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "%s has %s %s, %s has %s; every rank must have the same", arrival.member.Label(),
                 Printable(what), theirs, first.member.Label(), firsts);
  };
  if (arrival.request.size() != first.request.size()) {
    return disagree("group size", std::to_string(arrival.request.size()),
                    std::to_string(first.request.size()));
  }
  for (const Arrival* side : {&arrival, &first}) {
    for (const auto& [key, value] : side->request.settings()) {
      const std::string theirs = SettingOf(arrival.request, key);
      const std::string firsts = SettingOf(first.request, key);
      if (theirs != firsts) return disagree(key, theirs, firsts);
    }
  }
  for (const Arrival& other : arrivals_) {
    if (other.member.rank == arrival.member.rank) {
      return Error(absl::StatusCode::kAlreadyExists,
                   "rank %d was claimed twice, by %s and %s; each rank joins once%s",
                   other.member.rank, other.member.Location(), arrival.member.Location(),
                   other.member.remote || arrival.member.remote
                       ? ", and under a job key a name means one group on all nodes"
                       : "");
    }
  }
  return absl::OkStatus();
}

void Formation::Add(Arrival arrival, absl::Time now) {
  withdrawn_ |= !arrival.withdrawal.ok();
  verdict_.Update(arrival.withdrawal);
  verdict_.Update(CheckAgreement(arrival));
  // Each node keeps its own ranks' time.
  if (!arrival.member.remote) {
    deadline_ = std::min(deadline_, now + absl::Milliseconds(arrival.request.timeout_ms()));
    latest_ = now;
  }
  expected_ = std::max(expected_, arrival.request.size());
  arrivals_.push_back(std::move(arrival));
  Review(now);
}

void Formation::SetRemote(std::vector<Arrival> remote, absl::Time now) {
  std::erase_if(arrivals_, [](const Arrival& arrival) { return arrival.member.remote; });
  for (Arrival& arrival : remote) Add(std::move(arrival), now);
}

bool Formation::has_local_ranks() const {
  return std::ranges::any_of(arrivals_, [](const Arrival& arrival) {
    return arrival.member.present() && !arrival.member.remote;
  });
}

bool Formation::Has(int rank) const {
  return std::ranges::any_of(arrivals_,
                             [&](const Arrival& arrival) { return arrival.member.rank == rank; });
}

std::optional<Arrival> Formation::TakeRepeat(const v1::RankInfo& info) {
  std::optional<Arrival> repeat = daemon::TakeRepeat(arrivals_, info);
  if (repeat.has_value() && verdict_.ok()) settled_ = false;
  return repeat;
}

void Formation::Withdraw(Arrival& arrival, const absl::Status& cause, absl::Time now) {
  arrival.withdrawal = cause;
  withdrawn_ = true;
  // A join that no other rank has begun leaves no trace: a peer that comes next is for its retry.
  if (arrivals_.size() == 1 && !arrival.request.has_succession() && origin_.ranks.empty()) {
    Cancel(cause);
  } else {
    Fail(cause, now);
  }
}

void Formation::AnswerIfWithdrawn(Outbox& outbox) {
  if (!withdrawn_) return;
  for (Arrival& arrival : arrivals_) outbox.Send(arrival.reply, verdict_);
}

void Formation::Lose(ClientId client, absl::Time now) {
  for (Arrival& arrival : arrivals_) {
    if (arrival.member.client != client) continue;
    arrival.member.state = MemberState::kLost;
    verdict_.Update(absl::AbortedError(arrival.member.Label() + " died while waiting to join"));
  }
  Review(now);
}

void Formation::Fail(const absl::Status& cause, absl::Time now) {
  verdict_.Update(cause);
  Review(now);
}

void Formation::Cancel(const absl::Status& cause) {
  verdict_.Update(cause);
  settled_ = true;
}

Stall Formation::stall() const {
  std::set<int> waiting;
  for (const Arrival& arrival : arrivals_) waiting.insert(arrival.member.rank);
  return {"the join",
          {waiting.begin(), waiting.end()},
          Missing(),
          started_,
          Missing().empty() ? "the ranks' nodes have not yet founded the group" : ""};
}

void Formation::Review(absl::Time now) {
  if (!verdict_.ok()) deadline_ = std::min(deadline_, now + kGrace);
  const auto remote = [](const Arrival& arrival) { return arrival.member.remote; };
  const bool needs_roster = verdict_.ok() && std::ranges::any_of(arrivals_, remote);
  settled_ = (Missing().empty() && !needs_roster) || !has_local_ranks();
}

std::vector<int> Formation::Missing() const {
  std::vector<int> missing;
  for (int rank = 0; rank < expected_; ++rank) {
    if (!Has(rank)) missing.push_back(rank);
  }
  return missing;
}

void Formation::Expire(absl::Time now) {
  if ((verdict_.ok() ? overdue_at_ : now) < deadline_) return;
  const std::string what =
      Missing().empty()
          ? "every rank arrived, but their nodes did not found the group"
          : absl::StrFormat("%s of %d did not arrive", RankList(Missing()), expected_);
  verdict_.Update(Error(
      absl::StatusCode::kDeadlineExceeded, "%s within %s%s", what,
      HumanDuration(deadline_ - started_),
      saw_other_launch_
          ? "; ranks of another launch asked for this name, and launches meet only under a job key"
          : ""));
  settled_ = true;
}

}  // namespace symm::daemon

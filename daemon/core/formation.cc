#include "daemon/core/formation.h"

#include <algorithm>

#include "platform/text.h"

namespace symm::daemon {
namespace {

std::string SettingOf(const v1::JoinRequest& request, const std::string& key) {
  const auto found = request.settings().find(key);
  return found == request.settings().end() ? "none" : Quote(found->second);
}

}  // namespace

std::optional<Arrival> TakeRepeat(std::vector<Arrival>& arrivals, const v1::Seat& seat) {
  const auto found = std::ranges::find_if(arrivals, [&](const Arrival& arrival) {
    return arrival.member.present() && arrival.member.seat.instance() == seat.instance() &&
           arrival.member.seat.key() == seat.key();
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
                   "rank %d was claimed twice, by pid %d and pid %d; each rank joins once",
                   other.member.rank, other.member.seat.pid(), arrival.member.seat.pid());
    }
  }
  return absl::OkStatus();
}

void Formation::Add(Arrival arrival, absl::Time now) {
  verdict_.Update(CheckAgreement(arrival));
  deadline_ = std::min(deadline_, now + absl::Milliseconds(arrival.request.timeout_ms()));
  expected_ = std::max(expected_, arrival.request.size());
  arrivals_.push_back(std::move(arrival));
  Review(now);
}

std::optional<Arrival> Formation::Withdraw(const v1::Seat& seat) {
  std::optional<Arrival> repeat = TakeRepeat(arrivals_, seat);
  if (repeat.has_value() && verdict_.ok()) settled_ = false;
  return repeat;
}

void Formation::Lose(ClientId client, absl::Time now) {
  for (Arrival& arrival : arrivals_) {
    if (arrival.member.client != client) continue;
    arrival.member.state = MemberState::kLost;
    verdict_.Update(absl::AbortedError(arrival.member.Label() + " died while waiting to join"));
  }
  Review(now);
}

void Formation::Doom(const absl::Status& cause, absl::Time now) {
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
  return {"the join", {waiting.begin(), waiting.end()}, Missing(), started_};
}

void Formation::Review(absl::Time now) {
  if (!verdict_.ok()) deadline_ = std::min(deadline_, now + kGrace);
  const auto waits = [](const Arrival& arrival) { return arrival.member.present(); };
  settled_ = Missing().empty() || std::ranges::none_of(arrivals_, waits);
}

std::vector<int> Formation::Missing() const {
  std::vector<int> missing;
  for (int rank = 0; rank < expected_; ++rank) {
    const auto is_it = [&](const Arrival& arrival) { return arrival.member.rank == rank; };
    if (std::ranges::none_of(arrivals_, is_it)) missing.push_back(rank);
  }
  return missing;
}

void Formation::Expire(absl::Time now) {
  if (now < deadline_) return;
  verdict_.Update(Error(absl::StatusCode::kDeadlineExceeded, "%s of %d did not arrive within %s",
                        RankList(Missing()), expected_, HumanDuration(deadline_ - started_)));
  settled_ = true;
}

}  // namespace symm::daemon

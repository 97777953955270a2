#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>
#include <vector>

#include "daemon/core/member.h"
#include "daemon/core/outbox.h"
#include "daemon/core/set_up.h"
#include "platform/random.h"

namespace symm::daemon {

// A rank that has asked to be in a group.
struct Arrival {
  Member member;
  v1::JoinRequest request;
  Reply<v1::JoinReply> reply;    // Null once it has been answered.
  absl::Status withdrawal = {};  // Why it has given up, if it has.

  // Whether it still waits for the answer to that request.
  bool Waits(ClientId client, uint64_t key) const {
    return reply && member.client == client && member.info.key() == key;
  }
  bool Succeeds(uint64_t group_id) const {
    return request.succession().member().group_id() == group_id;
  }
};

// Removes the one that is repeating the join which gave `info`, if it is there.
std::optional<Arrival> TakeRepeat(std::vector<Arrival>& arrivals, const v1::RankInfo& info);

// The group that a formation comes from, by a split or a shrink.
struct Origin {
  std::string how;         // The same on every node, and different for each of its descendants.
  std::vector<int> ranks;  // There.
  uint64_t group_id = 0;
};

// The ranks that are waiting to become the next generation of one name.
class Formation {
 public:
  // Once it is known to fail, how long the rest have to arrive and hear it too. Without
  // this they would start a new formation, and wait out their deadlines in it.
  static constexpr absl::Duration kGrace = absl::Seconds(2);

  explicit Formation(absl::Time now, Origin origin = {})
      : started_(now), latest_(now), origin_(std::move(origin)) {}

  void Add(Arrival arrival, absl::Time now);
  // Replaces the ranks that wait on other nodes. With any, it is complete without being settled.
  void SetRemote(std::vector<Arrival> remote, absl::Time now);
  // As TakeRepeat. A formation that was complete then waits for that rank again.
  std::optional<Arrival> TakeRepeat(const v1::RankInfo& info);
  // Fails it on behalf of one of its arrivals.
  void Withdraw(Arrival& arrival, const absl::Status& cause, absl::Time now);
  // Once a rank has withdrawn, the others are answered as they come, and not after the grace.
  void AnswerIfWithdrawn(Outbox& outbox);
  // Fails the formation if `client` is in it.
  void Lose(ClientId client, absl::Time now);
  // Fails the formation if a rank has said that it is overdue, or ends the grace of one that has
  // failed.
  void Expire(absl::Time now);
  // Fails it, with the usual grace.
  void Fail(const absl::Status& cause, absl::Time now);
  // Fails it at once.
  void Cancel(const absl::Status& cause);
  void NoteOverdue(absl::Time now) { overdue_at_ = now; }
  void NoteOtherLaunch() { saw_other_launch_ = true; }

  // Whether the outcome is known: verdict(), or the group of arrivals() if that is OK.
  bool settled() const { return settled_; }
  bool complete() const { return verdict_.ok() && Missing().empty(); }
  bool has_local_ranks() const;
  bool Has(int rank) const;
  // Whether it is kept only to tell stragglers of a withdrawal.
  bool withdrawn() const { return withdrawn_; }
  const absl::Status& verdict() const { return verdict_; }
  std::vector<Arrival>& arrivals() { return arrivals_; }
  const std::vector<Arrival>& arrivals() const { return arrivals_; }
  absl::Time started() const { return started_; }
  absl::Time latest_arrival() const { return latest_; }  // On this node.
  uint64_t attempt() const { return attempt_; }
  Origin& origin() { return origin_; }
  absl::Time deadline() const { return deadline_; }
  Stall stall() const;

 private:
  absl::Status CheckAgreement(const Arrival& arrival) const;
  void Review(absl::Time now);
  std::vector<int> Missing() const;

  absl::Time started_;
  absl::Time latest_;
  Origin origin_;
  uint64_t attempt_ = RandomKey();
  absl::Time deadline_ = absl::InfiniteFuture();
  absl::Time overdue_at_ = absl::InfinitePast();
  std::vector<Arrival> arrivals_;
  int expected_ = 0;  // The largest size that anyone gave.
  absl::Status verdict_;
  bool settled_ = false;
  bool withdrawn_ = false;
  bool saw_other_launch_ = false;
};

}  // namespace symm::daemon

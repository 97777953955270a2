#pragma once

#include <optional>
#include <vector>

#include "daemon/core/group_context.h"
#include "daemon/core/groups/formation.h"

namespace symm::daemon {

// The survivors of a generation, gathering to form a smaller one. Who they are may change while
// they wait. It can be used again once they have been answered.
class Shrink {
 public:
  explicit Shrink(const GroupContext& group) : group_(group) {}

  // The arrival's rank is its old one. Once one has withdrawn, the rest are answered as they come,
  // until any of them asks again.
  void Add(Arrival arrival, absl::Time now);
  // For one of its arrivals.
  void Withdraw(Arrival& arrival, const absl::Status& cause);
  // Answers one rank, if it is waiting.
  void Dismiss(int rank, const absl::Status& cause);
  void Fail(const absl::Status& cause) {
    for (Arrival& arrival : std::exchange(arrivals_, {})) group_.outbox.Send(arrival.reply, cause);
  }
  void Expire(absl::Time now);
  // The new generation, once every survivor on this node has asked. It is settled unless there
  // are others.
  std::optional<Formation> Conclude(absl::Time now);

  std::vector<Arrival>& arrivals() { return arrivals_; }
  size_t waiting() const { return withdrawal().ok() ? arrivals_.size() : 0; }
  absl::Time deadline() const { return arrivals_.empty() ? absl::InfiniteFuture() : deadline_; }
  Stall stall() const;

 private:
  bool Waits(int rank) const;
  absl::Status withdrawal() const;
  void AnswerIfWithdrawn();

  const GroupContext& group_;
  std::vector<Arrival> arrivals_;
  absl::Time started_;
  absl::Time deadline_;
};

}  // namespace symm::daemon

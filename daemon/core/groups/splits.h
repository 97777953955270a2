#pragma once

#include <map>
#include <vector>

#include "daemon/core/gathering.h"
#include "daemon/core/group_context.h"
#include "daemon/core/groups/formation.h"

namespace symm::daemon {

struct PendingSplit {
  v1::SplitRequest request;
  Member member = {};  // What the rank will be in its new group, if it is to have one.
};

// A group's splits that are under way, by number. Each divides the ranks by color and key.
class Splits {
 public:
  using Requests = Gathering<PendingSplit, v1::JoinReply>;

  explicit Splits(const GroupContext& group) : group_(group) {}

  // Whether one more could wait for other ranks.
  absl::Status CheckRoom(uint64_t number) const;
  // When the last rank has asked, and none with an error, returns a formation for each color on
  // this node, named "PARENT/NUMBER.COLOR". Each has only this node's ranks.
  std::vector<Formation> Add(PendingSplit pending, absl::Time now, Reply<v1::JoinReply> reply);
  // Returns the cause if this puts the ranks out of step.
  absl::Status Withdraw(const Withdrawal& withdrawal, absl::Time now);
  // Fails those splits, now and when a rank asks for one.
  void Refuse(const NumberSet& numbers, const absl::Status& cause);

  // Fails them all, for the reason that the group is broken.
  void Fail() {
    for (auto& [number, split] : std::exchange(open_, {}))
      split.Answer(group_.broken, group_.outbox);
  }
  // Returns the first failure, if deadlines have just passed.
  absl::Status Expire(absl::Time now);
  absl::Time deadline() const { return SoonestDeadline(open_); }
  void AddStalls(std::vector<Stall>& stalls) const;
  size_t CountWaiting() const;

  const std::map<uint64_t, Requests>& all() const { return open_; }

 private:
  // Answers the ranks that have come so far, if any of them has reported an error.
  void AnswerIfFailed(Requests& split) const;
  std::vector<Formation> Partition(uint64_t number, Requests& split, absl::Time now) const;

  const GroupContext& group_;
  std::map<uint64_t, Requests> open_;
  Refusals withdrawn_;  // When there was no room to open them.
  Refusals refused_;
};

}  // namespace symm::daemon

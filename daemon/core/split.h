// Dividing a group's ranks into new groups, by color and key.
#pragma once

#include <string>
#include <vector>

#include "daemon/core/formation.h"
#include "daemon/core/gathering.h"

namespace symm::daemon {

struct SplitWish {
  v1::SplitRequest request;
  Member member = {};  // What the rank will be in its new group, if it is to have one.
};

using SplitGathering = Gathering<SplitWish, v1::JoinReply>;

// Answers the ranks that have come so far, if any of them has reported an error.
void AnswerIfFailed(const std::vector<Member>& members, SplitGathering& split, Outbox& outbox);

// Turns a complete gathering into a formation for each color on this node, named
// "PARENT/NUMBER.COLOR". It has this node's ranks, and so is settled unless it spans nodes.
// Answers the ranks with no color. There is none if a rank reported an error.
std::vector<Formation> Partition(const std::string& parent, const std::vector<Member>& members,
                                 SplitGathering& split, absl::Time now, Outbox& outbox);

}  // namespace symm::daemon

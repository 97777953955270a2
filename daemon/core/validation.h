// Checks of a request that need no state.
#pragma once

#include "platform/status.h"
#include "symm/v1/cluster.pb.h"
#include "symm/v1/exports.pb.h"
#include "symm/v1/listings.pb.h"
#include "symm/v1/recovery.pb.h"

namespace symm::daemon {

absl::Status Validate(const v1::JoinRequest& request);
absl::Status Validate(const v1::ChannelRequest::Withdraw& withdrawal);
absl::Status Validate(const v1::RendezvousRequest& request);
absl::Status Validate(const v1::MulticastRequest& request);
absl::Status Validate(const v1::SplitRequest& request);
// From a rank of a group of `size`.
absl::Status Validate(const v1::ExportsRequest& request, int size);

bool Selects(const v1::Selector& selector, const std::string& name, uint64_t id);
// OK if there was exactly one match.
absl::Status CheckSelection(const v1::Selector& selector, const char* what, size_t matches);

absl::Status Validate(const v1::RetainedBuffer& buffer);
absl::Status Validate(const v1::AnnounceRequest::Membership& membership);
absl::Status Validate(const v1::AnnounceRequest::Windows& windows);

// Memory reaches other nodes only by fabric handle.
absl::Status CheckCrossesNodes(const v1::Offer& offer);
absl::Status Validate(const v1::JoinState& state);
absl::Status Validate(const v1::Roster& roster);
// `ranks` are those of the node that wrote it, in a group of `size`.
absl::Status Validate(const v1::GroupState& state, const std::vector<int>& ranks, int size);

}  // namespace symm::daemon

// Checks of a request that need no state.
#pragma once

#include "platform/status.h"
#include "symm/v1/listings.pb.h"
#include "symm/v1/recovery.pb.h"

namespace symm::daemon {

absl::Status Validate(const v1::JoinRequest& request);
absl::Status Validate(const v1::RendezvousRequest& request);
absl::Status Validate(const v1::MulticastRequest& request);
absl::Status Validate(const v1::SplitRequest& request);

bool Selects(const v1::Selector& selector, const std::string& name, uint64_t id);
// OK if there was exactly one match.
absl::Status CheckSelection(const v1::Selector& selector, const char* what, size_t matches);

absl::Status Validate(const v1::RetainedBuffer& buffer);
absl::Status Validate(const v1::AnnounceRequest::Membership& membership);
absl::Status Validate(const v1::AnnounceRequest::Windows& windows);

}  // namespace symm::daemon

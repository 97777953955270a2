// Checks of a request that need no state.
#pragma once

#include "platform/status.h"
#include "symm/v1/messages.pb.h"

namespace symm::daemon {

absl::Status Validate(const v1::JoinRequest& request);
absl::Status Validate(const v1::RendezvousRequest& request);
absl::Status Validate(const v1::MulticastRequest& request);
absl::Status Validate(const v1::SplitRequest& request);

}  // namespace symm::daemon

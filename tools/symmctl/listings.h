// symmctl status, groups, allocations and clients.
#pragma once

#include "platform/status.h"

namespace symm::ctl {

absl::Status ShowStatus(bool json);
absl::Status ShowGroups(bool json);
absl::Status ShowAllocations(bool json);
absl::Status ShowClients(bool json);

}  // namespace symm::ctl

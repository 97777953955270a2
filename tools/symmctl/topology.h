// symmctl topology.
#pragma once

#include "platform/status.h"

namespace symm::ctl {

absl::Status ShowTopology(bool json);

}  // namespace symm::ctl

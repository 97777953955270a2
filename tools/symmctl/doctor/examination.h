#pragma once

#include <absl/time/time.h>

#include "platform/status.h"

namespace symm::ctl::doctor {

// Runs every check and prints the findings, text as they come. Returns whether none failed.
// `patience` is for each check.
absl::StatusOr<bool> Examine(absl::Duration patience, bool json);

}  // namespace symm::ctl::doctor

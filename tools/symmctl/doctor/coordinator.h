#pragma once

#include <absl/time/time.h>

#include "platform/status.h"

namespace symm::ctl::doctor {

// Runs every check and prints the findings, text as they come. Returns whether none failed.
// `timeout` is for each check.
absl::StatusOr<bool> RunAllChecks(absl::Duration timeout, bool json);

}  // namespace symm::ctl::doctor

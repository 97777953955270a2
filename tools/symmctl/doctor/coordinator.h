#pragma once

#include <absl/time/time.h>

#include <functional>

#include "platform/status.h"
#include "tools/symmctl/doctor/finding.h"

namespace symm::ctl::doctor {

using FindingHandler = std::function<void(const char* check, const Finding& finding)>;

// Runs every check, and hands on each finding as it comes. `timeout` is for each check.
absl::Status RunEachCheck(absl::Duration timeout, const FindingHandler& handle);
// The same, printing the findings, text as they come. Returns whether none failed.
absl::StatusOr<bool> RunAllChecks(absl::Duration timeout, bool json);

}  // namespace symm::ctl::doctor

// symmctl report. Only child processes touch the driver, the daemon and NCCL, so it cannot hang.
#pragma once

#include "platform/status.h"
#include "tools/symmctl/report/options.h"

namespace symm::ctl::report {

// Shows progress on standard error, and writes the page. Returns the exit code.
absl::StatusOr<int> RunReport(const Options& options);

// As its child process: loads the NCCL that is named or else found, and prints a FoundNccl.
absl::Status PrintNccl(const Options& options);

}  // namespace symm::ctl::report

// symmctl run.
#pragma once

#include <string>
#include <vector>

#include "platform/status.h"

namespace symm::ctl {

struct LaunchOptions {
  int ranks = 0;
  std::string group = {};  // Empty: make up a name.
  bool mps = false;
  std::vector<std::string> command = {};
};

// Runs the command once for each rank, and passes on signals. Once a rank fails the rest are
// stopped. Returns the exit code of the first failure, or 0.
absl::StatusOr<int> Launch(const LaunchOptions& options);

}  // namespace symm::ctl

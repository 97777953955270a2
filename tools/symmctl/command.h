// What subcommands have in common.
#pragma once

#include <functional>

#include "platform/status.h"

namespace symm::ctl {

// What the chosen subcommand does, giving the exit code.
using Action = std::function<absl::StatusOr<int>()>;

inline constexpr const char* kMpsHelp = "Start a private MPS server, for ranks that share a GPU";

inline absl::StatusOr<int> ZeroOr(const absl::Status& status) {
  if (!status.ok()) return status;
  return 0;
}

}  // namespace symm::ctl

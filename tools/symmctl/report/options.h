#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>

#include "tools/symmctl/bench/options.h"

namespace symm::ctl::report {

struct Options {
  // Of these, the command line sets `ranks` (0 to choose), `max_bytes`, `iterations` and `mps`.
  BenchOptions bench = {.ranks = 0, .max_bytes = "256M"};
  std::string output = "symm-report.html";
  std::optional<std::string> nccl = {};
  absl::Duration timeout = {};  // For each check, and for each contender's job.
};

}  // namespace symm::ctl::report

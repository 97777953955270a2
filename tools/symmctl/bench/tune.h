#pragma once

#include <string>
#include <vector>

#include "tools/symmctl/bench/options.h"

namespace symm::ctl {

struct TuneOptions {
  BenchOptions bench = {.ranks = 0, .step_factor = 2, .type = "bfloat16"};
  std::vector<std::string> operations = {};  // All that have a choice, if empty.
  std::string output = {};

  std::string Path() const;
};

// Fails unless the table can be read and replaced, so that nobody learns that only at the end.
absl::Status CheckTuningOutput(const std::string& path);
// One rank of `symmctl tune`. Rank 0 shows progress and writes the table. May throw Exception.
absl::Status RunTuneRank(const TuneOptions& options);

}  // namespace symm::ctl

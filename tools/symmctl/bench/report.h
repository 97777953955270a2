#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/symmctl/bench/runner.h"

namespace symm::ctl {

struct BenchRow {
  Workload work;
  Measurement out_of_place = {};
  std::optional<Measurement> in_place = {};

  uint64_t wrong() const { return out_of_place.wrong + in_place.value_or(Measurement()).wrong; }
};

// Prints nccl-tests' columns as rows come, or JSON at the end.
class Report {
 public:
  Report(const BenchOptions& options, std::string device);

  void Add(const BenchRow& row);
  // Returns the number of wrong elements.
  uint64_t Finish() const;

 private:
  const BenchOptions& options_;
  std::string device_;
  std::vector<BenchRow> rows_;
};

}  // namespace symm::ctl

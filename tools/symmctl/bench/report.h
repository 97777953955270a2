#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/symmctl/bench/options.h"

namespace symm::ctl {

// Over the whole group: the slowest rank's time, and all ranks' wrong elements.
struct Measurement {
  double time_us = 0;
  uint64_t wrong = 0;
};

struct BenchRow {
  uint64_t bytes = 0;
  std::string algorithm;
  uint32_t blocks = 0;
  Measurement out_of_place = {};
  Measurement in_place = {};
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

#pragma once

#include <string>
#include <vector>

#include "kernels/planning/tuning.h"
#include "tools/symmctl/bench/runner.h"

namespace symm::ctl {

// Finds the rules for one operation on one kind of memory, from small sizes to large.
class Sweep {
 public:
  Sweep(Runner& runner, const Workload& work);

  // Gives a line about what it found. The last rule is then the one for `bytes`.
  absl::StatusOr<std::string> Step(uint64_t bytes, uint64_t up_to);
  const std::vector<kernels::Rule>& rules() const { return rules_; }

 private:
  absl::StatusOr<double> Try(abi::Algorithm algorithm, uint32_t blocks);

  Runner& runner_;
  Workload work_;
  std::vector<abi::Algorithm> candidates_;
  std::vector<kernels::Rule> rules_;
  kernels::Rule best_{};
  double best_us_ = 0;
};

// Such as "two_shot on 16 blocks".
std::string DescribeChoice(const kernels::Rule& rule);

}  // namespace symm::ctl

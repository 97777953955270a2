#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/planning/tuning.h"
#include "tools/symmctl/bench/workload.h"

namespace symm::ctl {

// Over the whole group: the slowest rank's time, and all ranks' wrong elements.
struct Measurement {
  double time_us = 0;
  uint64_t wrong = 0;
};

// One rank of `symmctl bench` or `tune`, started as by `symmctl run`. Its calls may throw
// Exception.
class Runner {
 public:
  // `options` must outlive it.
  static absl::StatusOr<std::unique_ptr<Runner>> Join(const BenchOptions& options,
                                                      uint64_t max_bytes);

  // Every rank gets the same result.
  absl::StatusOr<Measurement> Measure(const Workload& work, bool check = true);

  const Group& group() const { return group_; }
  // Such as "NVIDIA H100 80GB HBM3, under MPS".
  const std::string& device_name() const { return device_name_; }
  kernels::Topology topology() const;
  bool has_multicast() const;

 private:
  Runner(const BenchOptions& options, const GroupOptions& seat, uint64_t max_bytes,
         std::string device_name);

  void Move(void* to, const void* from, uint64_t bytes) const;
  Measurement Combine(const Measurement& own) const;

  const BenchOptions& options_;
  const std::string device_name_;
  const Client client_;
  // The measurements meet in host memory, apart from what is being measured.
  const Group tally_group_;
  const Group group_;
  const Stream stream_;
  const Window input_;
  const Window output_;
  std::vector<std::byte> staging_;
  uint64_t seed_ = 0;
};

}  // namespace symm::ctl

#pragma once

#include <functional>
#include <string>
#include <symm/symm.hpp>

#include "tools/symmctl/bench/options.h"

namespace symm::ctl {

// Such as "NVIDIA H100 80GB HBM3, under MPS". Makes a GPU's context current on this thread.
absl::StatusOr<std::string> SelectDevice(int device);

// Launches `call` in the way that TimeCalls will: eagerly, or from a graph.
absl::Status CallOnce(const BenchOptions& options, const Stream& stream,
                      const std::function<void()>& call);

// This rank's mean time for one `call`, in microseconds, after warming up and meeting the others.
absl::StatusOr<double> TimeCalls(const BenchOptions& options, const Group& group,
                                 const Stream& stream, const std::function<void()>& call);

}  // namespace symm::ctl

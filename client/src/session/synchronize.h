#pragma once

#include <absl/functional/function_ref.h>

#include "client/src/device/device.h"
#include "client/src/session/failure_reporter.h"

namespace symm::client {

// Runs `wait`, which blocks behind `stream`. Meanwhile no failed call holds that stream if it is of
// `member`, or of one whose latest launch was on it. Gives `member`'s failure and those of the
// others that are new, or else the result of `wait`.
absl::Status WaitAndReport(const Device& device, StreamHandle stream,
                           absl::FunctionRef<absl::Status()> wait,
                           const std::shared_ptr<FailureReporter>& member = nullptr);

inline absl::Status SynchronizeAndReport(const Device& device, StreamHandle stream,
                                         const std::shared_ptr<FailureReporter>& member = nullptr) {
  return WaitAndReport(
      device, stream, [&] { return device.executor->Synchronize(stream); }, member);
}

}  // namespace symm::client

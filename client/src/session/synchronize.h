#pragma once

#include "client/src/device/device.h"
#include "client/src/session/failure_reporter.h"

namespace symm::client {

// Waits for a stream, which no failed call then holds if it is of `member`, or of one whose latest
// launch was on that stream. Gives `member`'s failure, and those of the others that are new.
absl::Status SynchronizeAndReport(const Device& device, StreamHandle stream,
                                  const std::shared_ptr<FailureReporter>& member = nullptr);

}  // namespace symm::client

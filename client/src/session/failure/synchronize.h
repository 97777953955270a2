// Blocking behind a stream. Meanwhile no failed call holds it if it is of a member whose latest
// launch was on that stream, so these give those members' new failures.
#pragma once

#include "client/src/device/device.h"
#include "client/src/session/failure/failure_reporter.h"

namespace symm::client {

// `member`, if there is one, counts whatever its stream, and its failure comes first, new or not.
absl::Status SynchronizeAndReport(const Device& device, StreamHandle stream,
                                  const std::shared_ptr<FailureReporter>& member = nullptr);

// Closes the queue, and gives the failures that were in its way.
absl::Status CloseAndReport(const Device& device, Queue& queue);

}  // namespace symm::client

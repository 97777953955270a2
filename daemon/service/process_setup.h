// What makes this process a daemon. Call each before starting any thread.
#pragma once

#include <string>

#include "platform/unique_fd.h"

namespace symm::daemon {

// To standard error if `file` is empty.
void StartLogging(const std::string& level, const std::string& file);

// Returns a descriptor that becomes readable on SIGTERM or SIGINT.
UniqueFd CatchStopSignals();

void RaiseDescriptorLimit();

// For a daemon that one job starts for all: undoes that job's resource limits, priority and CPU
// affinity, as far as this user may.
void ShedInheritedLimits();

}  // namespace symm::daemon

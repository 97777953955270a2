// The bootstrap server that a process's IDs and communicators share. It listens only while
// something holds it, and has a new port and secret each time it starts.
#pragma once

#include <string>

#include "client/nccl/bootstrap/endpoint.h"

namespace symm::nccl {

// Starts it, unless it is running. Throws if it cannot listen.
Endpoint HoldProcessServer(const std::string& holder);
// Empty unless `holder` holds it.
Endpoint ProcessServerHeldBy(const std::string& holder);
// Does nothing unless `holder` holds it.
void ReleaseProcessServer(const std::string& holder);

}  // namespace symm::nccl

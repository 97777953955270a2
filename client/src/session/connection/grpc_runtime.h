// gRPC and Protobuf abort or crash where they should fail, so their needs are checked first.
#pragma once

#include "platform/status.h"

namespace symm::client {

// Call it before any message is built.
absl::Status CheckProtobuf();

// Call it before each channel is made.
absl::Status PrepareGrpc();

}  // namespace symm::client

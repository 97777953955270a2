#pragma once

#include "symm/v1/daemon.grpc.pb.h"

namespace symm::client {

// One gRPC call to the daemon. It has its own header so that only two files parse gRPC's.
struct OpenCall {
  v1::Daemon::Stub& stub;
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  grpc::Status result;
};

}  // namespace symm::client

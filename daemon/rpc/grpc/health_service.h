#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <functional>

namespace symm::daemon {

// What the completion queue hands back. Each runs once if its operation succeeded, and is deleted.
using Step = std::function<void()>;

// Answers grpc.health.v1.Health/Check, and refuses the methods that no service has. Call it
// once, when the server has started.
//
// gRPC's own health service starts threads that poll the same connections as the daemon's. They
// wake several times a second, and put a change of thread in front of many calls.
void ServeHealthChecks(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue);

}  // namespace symm::daemon

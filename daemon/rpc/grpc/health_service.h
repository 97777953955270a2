#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <functional>
#include <memory>

namespace symm::daemon {

// What the completion queue hands back. Each runs once if its operation succeeded, and is deleted.
using Step = std::function<void()>;

// Answers grpc.health.v1.Health/Check, and refuses the methods that no service has. Call it
// once, when the server has started.
//
// gRPC's own health service starts threads that poll the same connections as the daemon's. They
// wake several times a second, and put a change of thread in front of many calls.
inline void ServeHealthChecks(grpc::AsyncGenericService& service,
                              grpc::ServerCompletionQueue& queue) {
  struct Probe {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
  };
  const auto call = std::make_shared<Probe>();
  auto* arrived = new Step([call, &service, &queue] {
    ServeHealthChecks(service, queue);
    auto* finished = new Step([call] {});
    if (call->context.method() != "/grpc.health.v1.Health/Check") {
      return call->stream.Finish({grpc::StatusCode::UNIMPLEMENTED, ""}, finished);
    }
    const grpc::Slice serving("\x08\x01", 2);  // HealthCheckResponse{status: SERVING}
    call->stream.WriteAndFinish(grpc::ByteBuffer(&serving, 1), {}, grpc::Status::OK, finished);
  });
  service.RequestCall(&call->context, &call->stream, &queue, &queue, arrived);
}

}  // namespace symm::daemon

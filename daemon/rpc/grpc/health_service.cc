#include "daemon/rpc/grpc/health_service.h"

#include <memory>

namespace symm::daemon {
namespace {

struct Probe {
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
};

}  // namespace

void ServeHealthChecks(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue) {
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

// The C entry points for devices and streams.

#include "client/src/api/boundary.h"

namespace symm::client {
namespace {

static_assert(Device::kHost == SYMM_DEVICE_HOST);

symm_result_t WithExecutor(int ordinal, absl::FunctionRef<absl::Status(Executor&)> body) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const Device* device, Device::Open(ordinal));
    return body(*device->executor);
  });
}

}  // namespace

extern "C" {

SYMM_API int symm_gpu_count() {
  int count = 0;
  Enter([&] {
    SYMM_ASSIGN_OR_RETURN(count, Device::CountGpus());
    return absl::OkStatus();
  });
  return count;
}

SYMM_API symm_result_t symm_stream_create(int device, symm_stream_t* stream) {
  return WithExecutor(device, [&](Executor& executor) {
    SYMM_RETURN_IF_ERROR(CheckNotNull(static_cast<void*>(stream), "the pointer for the result"));
    SYMM_ASSIGN_OR_RETURN(*stream, executor.CreateStream());
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_stream_synchronize(int device, symm_stream_t stream) {
  return WithExecutor(device, [&](Executor& executor) { return executor.Synchronize(stream); });
}

SYMM_API symm_result_t symm_stream_destroy(int device, symm_stream_t stream) {
  return WithExecutor(device, [&](Executor& executor) { return executor.DestroyStream(stream); });
}

SYMM_API symm_result_t symm_copy(int device, void* to, const void* from, uint64_t bytes,
                                 symm_stream_t stream) {
  return WithExecutor(device, [&](Executor& executor) {
    if (bytes == 0) return absl::OkStatus();
    SYMM_RETURN_IF_ERROR(CheckNotNull(to, "the destination"));
    SYMM_RETURN_IF_ERROR(CheckNotNull(from, "the source"));
    return executor.Copy(to, from, bytes, stream);
  });
}

}  // extern "C"
}  // namespace symm::client

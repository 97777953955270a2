#include "client/nccl/staged_copy.h"

#include "client/nccl/errors.h"

namespace symm::nccl {

// The communicator has loaded the driver, and keeps the context retained.
StagedCopy::StagedCopy(int device, const void* from, size_t bytes, symm_stream_t stream)
    : cuda_(**CudaDriver::Load()), stream_(static_cast<CUstream>(stream)) {
  if (cuda_.cuDevicePrimaryCtxRetain(&context_, device) == CUDA_SUCCESS)
    cuda_.cuDevicePrimaryCtxRelease(device);
  const ScopedContext scope(cuda_, context_);
  absl::Status status = SYMM_CU(cuda_, cuMemAllocAsync, &address_, bytes, stream_);
  if (status.ok())
    status = SYMM_CU(cuda_, cuMemcpyAsync, address_, reinterpret_cast<CUdeviceptr>(from), bytes,
                     stream_);
  if (status.ok()) return;
  Free();
  Throw(kNcclCudaError, "copy an input that the call overwrites: %s", status.message());
}

void StagedCopy::Free() const {
  const ScopedContext scope(cuda_, context_);
  if (address_ != 0) cuda_.cuMemFreeAsync(address_, stream_);
}

}  // namespace symm::nccl

#include "client/nccl/launch/staged_copy.h"

#include "client/nccl/communicator/errors.h"

namespace symm::nccl {

StagedCopy::StagedCopy(const PrimaryContext& primary, const void* from, size_t bytes,
                       symm_stream_t stream)
    : cuda_(primary.cuda), context_(primary.context), stream_(static_cast<CUstream>(stream)) {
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

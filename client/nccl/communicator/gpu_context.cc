#include "client/nccl/communicator/gpu_context.h"

#include "client/nccl/communicator/errors.h"

namespace symm::nccl {
namespace {

PrimaryContext RetainContext(int device) {
  const absl::StatusOr<const CudaDriver*> cuda = CudaDriver::Load();
  const absl::StatusOr<PrimaryContext> primary =
      cuda.ok() ? PrimaryContext::Retain(**cuda, device) : cuda.status();
  if (!primary.ok()) Throw(kNcclCudaError, "%s", primary.status().message());
  return *primary;
}

}  // namespace

GpuContext::GpuContext(int device) : device_(device), primary_(RetainContext(device)) {}

}  // namespace symm::nccl

#pragma once

#include <symm/core.h>

#include "platform/cuda_driver.h"

namespace symm::nccl {

// A copy of an input that its own call overwrites, made and freed in stream order. NCCL promises no
// result for such a call, but accepts it, and its benchmarks make some.
class StagedCopy {
 public:
  StagedCopy(const PrimaryContext& primary, const void* from, size_t bytes, symm_stream_t stream);
  StagedCopy(const StagedCopy&) = delete;
  StagedCopy& operator=(const StagedCopy&) = delete;
  ~StagedCopy() { Free(); }

  void* data() const { return reinterpret_cast<void*>(address_); }

 private:
  void Free() const;

  const CudaDriver& cuda_;
  CUcontext context_;
  CUstream stream_;
  CUdeviceptr address_ = 0;
};

}  // namespace symm::nccl

// The CUDA back end: virtual memory management, and kernels on the caller's streams.
#pragma once

#include "client/src/device/executor.h"
#include "client/src/device/memory.h"
#include "platform/gpu/cuda_driver.h"

namespace symm::client {

struct Gpu : PrimaryContext {
  int architecture = 0;  // The major compute capability.

  // Like a fault, a reset leaves nothing running.
  absl::Status CheckNotReset() const {
    return WasReset() ? absl::DataLossError("the GPU has been reset: join a new group")
                      : absl::OkStatus();
  }
};

absl::StatusOr<std::unique_ptr<Memory>> NewGpuMemory(const Gpu& gpu);
std::unique_ptr<Executor> NewGpuExecutor(const Gpu& gpu);

}  // namespace symm::client

// The host back end: memfd memory, and kernels on CPU threads.
#pragma once

#include "client/src/device/executor.h"
#include "client/src/device/memory.h"

namespace symm::client {

std::unique_ptr<Memory> NewHostMemory();
std::unique_ptr<Executor> NewHostExecutor();

}  // namespace symm::client

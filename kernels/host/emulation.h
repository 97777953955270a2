// What a simulated driver needs in order to run the GPU's launches on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/host/grid.h"
#include "kernels/host/multicast.h"

namespace symm::kernels {

// The launch of that kernel with the parameter at `arguments`, as cuLaunchKernelEx gets it.
Launch LaunchOf(size_t kernel, uint32_t blocks, const void* arguments);

}  // namespace symm::kernels

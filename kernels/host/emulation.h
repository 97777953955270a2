// What a simulated driver needs in order to run the GPU's launches on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/host/grid.h"

namespace symm::kernels {

// Writes the addresses of the memory bound behind a multicast address, at most abi::kMaxRanks of
// them, and returns how many. The host's multimem primitives work through it.
using MulticastResolver = int (*)(const void* address, std::byte** bound);
inline MulticastResolver multicast_resolver = nullptr;

// The launch of kKernels[kernel] with the parameter at `arguments`, as cuLaunchKernelEx gets it.
Launch LaunchOf(size_t kernel, uint32_t blocks, const void* arguments);

}  // namespace symm::kernels

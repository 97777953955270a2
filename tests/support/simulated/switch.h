// The switch, emulated: host kernels with the multimem primitives.
#pragma once

#include <cstddef>

#include "kernels/host/block.h"
#include "kernels/launch.h"

namespace symm::simulated {

// Writes the addresses of the memory bound behind a multicast address, at most abi::kMaxRanks of
// them, and returns how many. Each program that uses the switch defines it.
int ResolveMulticast(const void* address, std::byte** bound);

class SwitchedBlock : public kernels::HostBlock {
 public:
  using HostBlock::HostBlock;

  // Sums in the order that ResolveMulticast gives.
  static kernels::Vector MultimemSum(abi::DataType type, const void* multicast);
  static void MultimemStore(void* multicast, const kernels::Vector& value);
};

// For a HostGrid that runs any kernel, the multimem ones too.
void RunSwitchedBlock(const kernels::Launch& launch, uint32_t index);

}  // namespace symm::simulated

// Which algorithm and grid a message gets. Every choice is a function of things that all ranks
// agreed on when the group was made, and of the call's fingerprint.
#pragma once

#include <cstdint>

#include "proto/abi/fingerprint.h"

namespace symm::kernels {

// Ranks compare this when they join. Change it with any table, protocol or scratch layout.
inline constexpr const char* kKernelRevision = "1";

enum class Topology : uint8_t {
  kHost,
  kSharedGpu,  // Some ranks run on the same GPU.
  kGpuPerRank,
};

struct GroupShape {
  Topology topology;
  int size;
  uint32_t max_blocks;         // That a call may ask for.
  uint32_t preferred_blocks;   // That the tables choose, at most.
  bool deterministic = false;  // Whether reductions must keep out of the switch.
};

// `processors` is a device's multiprocessors or cores, `sharers` how many ranks run on it, and
// `cap` the caller's limit on blocks, or 0.
GroupShape ShapeFor(Topology topology, int size, uint32_t processors, uint32_t sharers,
                    uint32_t cap);

abi::Algorithm ChooseAlgorithm(const GroupShape& shape, uint64_t bytes, bool on_windows);
uint32_t ChooseBlocks(const GroupShape& shape, abi::Algorithm algorithm, uint64_t bytes);
// How much of a staging slot to use.
uint64_t StagedSliceLimit(const GroupShape& shape, uint32_t blocks);

}  // namespace symm::kernels

// The start of a rank's scratch: the part that users' kernels reach, and that therefore never
// changes. It starts zeroed, and every member maps it.
#ifndef SYMM_ABI_BOARD_H_
#define SYMM_ABI_BOARD_H_

#include <symm/abi/status_page.h>

namespace symm::abi {

struct Board {
  static constexpr uint32_t kChannels = 256;

  // Written by peers.
  uint64_t failure;  // 1 + the rank whose entry in `reports` says why the group failed.
  Failure reports[kMaxRanks];
  alignas(128) uint64_t arrivals[kChannels][80];  // [channel][source], in whole cache lines.

  // This rank's own. The first two are each claimed by one thread, once.
  uint64_t halting;     // By the one that finds a failure.
  uint64_t concluding;  // By the one that tells of it.
  uint64_t barriers[kChannels];
};

}  // namespace symm::abi

#endif  // SYMM_ABI_BOARD_H_

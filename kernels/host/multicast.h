// The switch, emulated. No host group has a multicast address; only a simulated driver gives one.
#pragma once

#include <cstddef>

#include "kernels/block/block.h"
#include "proto/abi/fingerprint.h"

namespace symm::kernels {

// Writes the addresses of the memory bound behind a multicast address, at most abi::kMaxRanks of
// them, and returns how many. The host's multimem primitives work through it.
using MulticastResolver = int (*)(const void* address, std::byte** bound);
inline MulticastResolver multicast_resolver = nullptr;

class BoundTo {
 public:
  explicit BoundTo(const void* multicast) : count_(multicast_resolver(multicast, addresses_)) {}

  std::byte* const* begin() const { return addresses_; }
  std::byte* const* end() const { return addresses_ + count_; }

 private:
  std::byte* addresses_[abi::kMaxRanks];
  int count_;
};

// Sums in the resolver's order.
Vector EmulatedSum(abi::DataType type, const void* multicast);

}  // namespace symm::kernels

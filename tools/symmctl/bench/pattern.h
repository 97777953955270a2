#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/arguments.h"

namespace symm::ctl {

// Random small integers, whose sum over any group is exact in any order. They repeat with a prime
// period, so that a large message is cheap to make and check, and a misplaced piece still shows.
class Pattern {
 public:
  static Pattern OfRank(abi::DataType type, uint64_t seed, int rank);
  // Every rank's, reduced on the CPU.
  static Pattern Reduced(const kernels::Arithmetic& how, uint64_t seed);

  void Fill(std::span<std::byte> message) const;
  // How many elements differ from those that start `start` bytes into the pattern.
  uint64_t CountWrong(std::span<const std::byte> message, uint64_t start) const;

 private:
  explicit Pattern(abi::DataType type);

  size_t element_bytes_;
  std::vector<std::byte> period_;
};

}  // namespace symm::ctl

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <symm/symm.hpp>
#include <vector>

namespace symm::ctl {

// Random small integers, whose sum over any group is exact in every type. They repeat with a prime
// period, so that a large message is cheap to make and check, and a misplaced piece still shows.
class Pattern {
 public:
  // The sum of the inputs of ranks [first_rank, end_rank).
  Pattern(DataType type, uint64_t seed, int first_rank, int end_rank);

  void Fill(std::span<std::byte> message) const;
  // How many elements differ.
  uint64_t CountWrong(std::span<const std::byte> message) const;

 private:
  size_t element_bytes_;
  std::vector<std::byte> period_;
};

}  // namespace symm::ctl

// The known-answer check that a group's multicast must pass before any collective uses it.
//
// Each rank writes its Seed at kOffset in its scratch. Once all have, each runs
// PlanMulticastProbe, which has the switch sum the seeds and store the sum in that rank's
// place on every rank. Once all have, each reads kBytes back and asks whether it Passed.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "kernels/protocol/scratch.h"

namespace symm::kernels {

struct MulticastProbe {
  static constexpr uint64_t kOffset = offsetof(Control, probe);
  static constexpr uint64_t kBytes = sizeof(Control::probe);

  static std::array<std::byte, sizeof(Vector)> Seed(int rank) {
    return std::bit_cast<std::array<std::byte, sizeof(Vector)>>(SumOfSeeds(rank, rank + 1));
  }

  static bool Passed(std::span<const std::byte> area, int size) {
    const std::array<float, 4> sum = SumOfSeeds(0, size);
    for (int rank = 0; rank < size; ++rank) {
      const auto place = area.subspan(sizeof(Vector) * (1 + rank), sizeof(Vector));
      if (std::memcmp(place.data(), std::as_bytes(std::span(sum)).data(), place.size()) != 0)
        return false;
    }
    return true;
  }

 private:
  // Small whole numbers, so that the sum is exact in any order.
  static std::array<float, 4> SumOfSeeds(int first, int end) {
    std::array<float, 4> sum{};
    for (int rank = first; rank < end; ++rank) {
      const auto n = static_cast<float>(rank + 1);
      sum = {sum[0] + 1, sum[1] + n, sum[2] + n * n, sum[3] - 3 * n};
    }
    return sum;
  }
};

}  // namespace symm::kernels

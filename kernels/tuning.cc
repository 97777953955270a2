#include "kernels/tuning.h"

#include <algorithm>
#include <span>

#include "kernels/collectives/scratch.h"

namespace symm::kernels {
namespace {

using abi::Algorithm;

constexpr uint64_t kKiB = 1024;

// For groups of up to `ranks`: the largest message for each algorithm, tried in this order. Past
// them all it is two-shot, as it must be from 1 MiB, where the links' traffic matters most.
struct Row {
  int ranks;
  uint64_t push;
  uint64_t push_two_shot;
  uint64_t one_shot;  // On windows.
};

constexpr Row kSharedGpuTable[] = {
    {2, 256 * kKiB, 1023 * kKiB, 0},
    {4, 96 * kKiB, 640 * kKiB, 0},
    {8, 48 * kKiB, 256 * kKiB, 0},
    {abi::kMaxRanks, 2 * kKiB, 64 * kKiB, 0},
};

// Derived, not measured; docs/architecture.md has the model.
constexpr Row kGpuPerRankTable[] = {
    {2, 1023 * kKiB, 0, 0},
    {4, 192 * kKiB, 576 * kKiB, 0},
    {8, 56 * kKiB, 512 * kKiB, 0},
    {16, 22 * kKiB, 464 * kKiB, 0},
    {abi::kMaxRanks, 4 * kKiB, 448 * kKiB, 0},
};

constexpr Row kHostTable[] = {
    {8, 512, 0, 4 * kKiB},
    {abi::kMaxRanks, 64, 0, 0},
};

std::span<const Row> TableFor(Topology topology) {
  switch (topology) {
    case Topology::kSharedGpu:
      return kSharedGpuTable;
    case Topology::kGpuPerRank:
      return kGpuPerRankTable;
    default:
      return kHostTable;
  }
}

// How much of the message makes one more block worth having.
uint64_t BytesPerBlock(const GroupShape& shape, Algorithm algorithm) {
  if (shape.topology == Topology::kHost) return 1024 * kKiB;
  switch (algorithm) {
    case Algorithm::kPush:
      return 2 * kKiB;
    case Algorithm::kPushTwoShot:
      return kKiB * shape.size;
    case Algorithm::kOneShot:
      return 8 * kKiB;
    default:
      return 4 * kKiB * shape.size;
  }
}

}  // namespace

GroupShape ShapeFor(Topology topology, int size, uint32_t processors, uint32_t sharers,
                    uint32_t cap) {
  // A multiprocessor holds two blocks. Ranks that share a GPU take half of that room between them,
  // and a rank on its own an eighth, which is enough to fill its links.
  uint32_t most = processors / sharers;
  if (topology == Topology::kGpuPerRank && size > 1) most = std::min(processors / 4, 32U);
  if (topology == Topology::kHost) most = 4;
  most = std::clamp(most, 1U, cap == 0 ? kMaxBlocks : std::min(cap, kMaxBlocks));
  return {topology, size, most, std::clamp(processors / sharers, 1U, most)};
}

Algorithm ChooseAlgorithm(const GroupShape& shape, uint64_t bytes, bool on_windows) {
  const std::span<const Row> table = TableFor(shape.topology);
  const Row& row = *std::ranges::lower_bound(table, shape.size, {}, &Row::ranks);
  if (bytes <= row.push) return Algorithm::kPush;
  if (bytes <= row.push_two_shot) return Algorithm::kPushTwoShot;
  if (on_windows && bytes <= row.one_shot) return Algorithm::kOneShot;
  return Algorithm::kTwoShot;
}

uint32_t ChooseBlocks(const GroupShape& shape, Algorithm algorithm, uint64_t bytes) {
  const uint64_t share = BytesPerBlock(shape, algorithm);
  return static_cast<uint32_t>(
      std::clamp<uint64_t>((bytes + share - 1) / share, 1, shape.preferred_blocks));
}

uint64_t StagedSliceLimit(const GroupShape& shape, uint32_t blocks) {
  // Four slots a pair of ranks are live. Those on one device should fit in its L2.
  constexpr uint64_t kLiveBytes = 32 * kKiB * kKiB;
  const uint64_t ranks_on_device = shape.topology == Topology::kGpuPerRank ? 1 : shape.size;
  const uint64_t slots = ranks_on_device * std::max(shape.size - 1, 1) * 4 * blocks;
  return std::max(kLiveBytes / slots / kKiB * kKiB, 2 * kKiB);
}

}  // namespace symm::kernels

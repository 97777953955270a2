#include "kernels/tuning.h"

#include <algorithm>
#include <span>

#include "kernels/collectives/scratch.h"

namespace symm::kernels {
namespace {

using abi::Algorithm;
using abi::Operation;

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kAlways = ~uint64_t{0};

// The largest message for each algorithm, tried in this order. Past them all it is two-shot.
struct Limits {
  uint64_t push;
  uint64_t push_two_shot;
  uint64_t one_shot;             // On windows.
  uint64_t staged_one_shot = 0;  // On ordinary memory.
};

// For groups of up to `ranks`. From 1 MiB, where the links' traffic matters most, an all-reduce
// must be two-shot; between two ranks one-shot carries no more.
struct Row {
  int ranks;
  Limits all_reduce;
  Limits rooted;  // Broadcast and reduce.
  // The rest push up to these sizes, and are one-shot above.
  uint64_t reduce_scatter;
  uint64_t moves;
};

// clang-format off
constexpr Row kSharedGpuTable[] = {
    {2,  {512 * kKiB, 1023 * kKiB, 0, 4096 * kKiB}, {768 * kKiB, 0, 0, kAlways}, 2048 * kKiB, 1536 * kKiB},
    {4,  {128 * kKiB, 768 * kKiB, 0},               {512 * kKiB, 0, 0},          1536 * kKiB, 1536 * kKiB},
    {8,  {48 * kKiB, 384 * kKiB, 0},                {256 * kKiB, 0, 0},          640 * kKiB,  640 * kKiB},
    {72, {2 * kKiB, 64 * kKiB, 0},                  {4 * kKiB, 0, 0},            128 * kKiB,  128 * kKiB},
};
// clang-format on
static_assert(abi::kMaxRanks == 72);

// Derived, not measured; docs/tuning.md has the model.
constexpr Row kGpuPerRankTable[] = {
    {2, {1023 * kKiB, 0, 0}, {1464 * kKiB, 0, kAlways, kAlways}, 2928 * kKiB, 2928 * kKiB},
    {4, {192 * kKiB, 576 * kKiB, 0}, {292 * kKiB, 0, 0}, 1952 * kKiB, 1952 * kKiB},
    {8, {56 * kKiB, 512 * kKiB, 0}, {112 * kKiB, 0, 0}, 1672 * kKiB, 1672 * kKiB},
    {16, {22 * kKiB, 464 * kKiB, 0}, {50 * kKiB, 0, 0}, 1560 * kKiB, 1560 * kKiB},
    {abi::kMaxRanks, {4 * kKiB, 448 * kKiB, 0}, {10 * kKiB, 0, 0}, 1484 * kKiB, 1484 * kKiB},
};

constexpr Row kHostTable[] = {
    {8, {512, 0, 4 * kKiB}, {512, 0, 64 * kKiB, 64 * kKiB}, 2 * kKiB, 2 * kKiB},
    {abi::kMaxRanks, {64, 0, 0}, {64, 0, 4 * kKiB, 4 * kKiB}, 4 * kKiB, 4 * kKiB},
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

Limits LimitsFor(const GroupShape& shape, Operation operation) {
  const Row& row = *std::ranges::lower_bound(TableFor(shape.topology), shape.size, {}, &Row::ranks);
  if (operation == Operation::kAllReduce) return row.all_reduce;
  if (Offers(operation, Algorithm::kTwoShot)) return row.rooted;
  return {operation == Operation::kReduceScatter ? row.reduce_scatter : row.moves, 0, kAlways,
          kAlways};
}

// How much of the message makes one more block worth having.
uint64_t BytesPerBlock(const GroupShape& shape, Operation operation, Algorithm algorithm) {
  if (shape.topology == Topology::kHost) return 512 * kKiB;
  switch (algorithm) {
    case Algorithm::kPush:
      if (operation == Operation::kAllReduce) return 2 * kKiB;
      return Offers(operation, Algorithm::kTwoShot) ? kKiB : kKiB * shape.size;
    case Algorithm::kPushTwoShot:
      return kKiB * shape.size;
    case Algorithm::kOneShot:
    case Algorithm::kMultimemOneShot:
      return operation == Operation::kAllReduce ? 8 * kKiB : 16 * kKiB;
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

bool Offers(Operation operation, Algorithm algorithm) {
  using enum Operation;
  const auto among = [&](std::initializer_list<Operation> operations) {
    return std::ranges::count(operations, operation) != 0;
  };
  switch (algorithm) {
    case Algorithm::kPush:
      return operation >= kAllReduce && operation <= kScatter;
    case Algorithm::kOneShot:
      return operation >= kAllReduce && operation <= kAllToAllV;
    case Algorithm::kTwoShot:
      return among({kAllReduce, kReduce, kBroadcast});
    case Algorithm::kPushTwoShot:
      return operation == kAllReduce;
    case Algorithm::kMultimemOneShot:
      return among({kAllReduce, kBroadcast, kAllGather, kReduceScatter});
    case Algorithm::kMultimemTwoShot:
      return among({kAllReduce, kReduce});
    case Algorithm::kCopyEngine:
      return among({kAllGather, kReduceScatter});
    default:
      return algorithm == Algorithm::kAuto;
  }
}

Algorithm ChooseAlgorithm(const GroupShape& shape, const Situation& call) {
  if (abi::IsUneven(call.operation)) return Algorithm::kOneShot;
  const Limits limits = LimitsFor(shape, call.operation);
  if (call.bytes <= limits.push) return Algorithm::kPush;
  // Between two ranks the switch saves no traffic.
  if (call.multimem && shape.size > 2) {
    return Offers(call.operation, Algorithm::kMultimemTwoShot) ? Algorithm::kMultimemTwoShot
                                                               : Algorithm::kMultimemOneShot;
  }
  if (call.bytes <= limits.push_two_shot) return Algorithm::kPushTwoShot;
  const uint64_t one_shot = call.on_windows ? limits.one_shot : limits.staged_one_shot;
  return call.bytes <= one_shot ? Algorithm::kOneShot : Algorithm::kTwoShot;
}

uint32_t ChooseBlocks(const GroupShape& shape, const Situation& call, Algorithm algorithm) {
  const uint64_t share = BytesPerBlock(shape, call.operation, algorithm);
  return static_cast<uint32_t>(
      std::clamp<uint64_t>((call.bytes + share - 1) / share, 1, shape.preferred_blocks));
}

uint64_t StagedSliceLimit(const GroupShape& shape, uint32_t blocks) {
  // Four slots a pair of ranks are live. Those on one device should fit in its L2.
  constexpr uint64_t kLiveBytes = 32 * kKiB * kKiB;
  const uint64_t ranks_on_device = shape.topology == Topology::kGpuPerRank ? 1 : shape.size;
  const uint64_t slots = ranks_on_device * std::max(shape.size - 1, 1) * 4 * blocks;
  return std::max(kLiveBytes / slots / kKiB * kKiB, 2 * kKiB);
}

}  // namespace symm::kernels

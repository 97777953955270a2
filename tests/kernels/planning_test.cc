#include <bit>
#include <random>

#include "kernels/planning/plans.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace symm::test {
namespace {

using kernels::GroupShape;
using kernels::Topology;

constexpr Topology kTopologies[] = {Topology::kHost, Topology::kSharedGpu, Topology::kGpuPerRank,
                                    Topology::kHostMemory, Topology::kPcie};

TEST(Scratch, IsAtMost64MiBAndHasUsableSlotsForAnyGroup) {
  for (uint32_t ranks = 1; ranks <= abi::kMaxRanks; ++ranks) {
    for (uint32_t blocks = 1; blocks <= kernels::kMaxBlocks; ++blocks) {
      for (const bool has_pool : {false, true}) {
        const auto layout = kernels::ScratchLayout::For(ranks, blocks, has_pool);
        ASSERT_LE(layout.bytes, (64U - 2) << 20) << "the driver rounds up by as much as 2 MiB";
        ASSERT_GE(layout.channels, 1U);
        ASSERT_GE(layout.staging_bytes, ranks * 512U);
        ASSERT_GE(layout.mailbox_slot_bytes, 512U);
        ASSERT_EQ(layout.PoolSlotBytes(ranks, blocks) >= 128U << 10, has_pool);
      }
    }
  }
}

TEST(Tuning, RanksThatShareAGpuTakeAtMostOneBlockAMultiprocessor) {
  for (const uint32_t processors : {108, 132, 148}) {
    for (int ranks = 2; ranks <= abi::kMaxRanks; ++ranks) {
      const GroupShape shape = ShapeFor(Topology::kSharedGpu, ranks, processors, ranks, 0);
      EXPECT_LE(shape.max_blocks * ranks, processors);
    }
  }
  EXPECT_EQ(ShapeFor(Topology::kGpuPerRank, 8, 132, 1, 0).max_blocks, 32U);
  EXPECT_EQ(ShapeFor(Topology::kGpuPerRank, 8, 132, 1, 5).max_blocks, 5U);
}

TEST(Tuning, AGpuOfItsOwnGetsBlocksByItsLinksUnlessTheCallerSaysHowMany) {
  const auto blocks = [](uint32_t processors, uint32_t cap, uint32_t gigabytes_per_second) {
    const GroupShape shape =
        ShapeFor(Topology::kGpuPerRank, 8, processors, 1, cap, gigabytes_per_second);
    EXPECT_LE(shape.preferred_blocks, shape.max_blocks);
    EXPECT_LE(shape.max_blocks, processors) << "two groups are resident together";
    return shape.preferred_blocks;
  };
  EXPECT_EQ(blocks(108, 0, 300), 27U) << "A100";
  EXPECT_EQ(blocks(132, 0, 450), 32U) << "H100";
  EXPECT_EQ(blocks(148, 0, 900), 48U) << "B200";
  EXPECT_EQ(blocks(148, 0, ~0U), 49U);
  EXPECT_EQ(blocks(1, 0, 900), 1U);
  EXPECT_EQ(blocks(132, 64, 450), 64U);
  EXPECT_EQ(blocks(108, 1000, 300), 108U) << "two such groups are resident together";
  EXPECT_EQ(blocks(148, 1000, 900), kernels::kMaxBlocks);
}

TEST(Tuning, EveryTableIsThriftyFromOneMebibyteAndPushesWhatIsTiny) {
  for (const Topology topology : kTopologies) {
    for (int ranks = 2; ranks <= abi::kMaxRanks; ++ranks) {
      const GroupShape shape = ShapeFor(topology, ranks, 132, 1, 0);
      for (const bool on_windows : {false, true}) {
        // Ranks that share a GPU still gain from one trip at exactly that size.
        const uint64_t bytes = (1 << 20) + (topology == Topology::kSharedGpu ? 16 : 0);
        const abi::Algorithm large =
            ChooseAlgorithm(shape, {abi::Operation::kAllReduce, bytes, on_windows});
        EXPECT_TRUE(large == abi::Algorithm::kTwoShot ||
                    (ranks == 2 && large == abi::Algorithm::kOneShot) ||
                    (ranks == 2 && large == abi::Algorithm::kPush && topology == Topology::kPcie) ||
                    (topology != Topology::kGpuPerRank && large == abi::Algorithm::kPushTwoShot));
        if (topology == Topology::kSharedGpu && on_windows) continue;  // There is no link to cross.
        EXPECT_EQ(ChooseAlgorithm(shape, {abi::Operation::kAllReduce, 64, on_windows}),
                  abi::Algorithm::kPush);
      }
    }
  }
}

TEST(Tuning, RanksThatReachEachOtherStopPushingSooner) {
  const GroupShape shape = ShapeFor(Topology::kSharedGpu, 4, 132, 4, 0);
  for (const bool on_windows : {false, true}) {
    EXPECT_EQ(ChooseAlgorithm(shape, {abi::Operation::kReduceScatter, 1 << 20, on_windows}),
              on_windows ? abi::Algorithm::kOneShot : abi::Algorithm::kPush);
  }
}

TEST(Tuning, ASmallGridPushesInTwoShotsSooner) {
  const kernels::Situation call{abi::Operation::kAllReduce, 300 << 10, false};
  EXPECT_EQ(ChooseAlgorithm(ShapeFor(Topology::kSharedGpu, 4, 132, 4, 0), call),
            abi::Algorithm::kPush);
  EXPECT_EQ(ChooseAlgorithm(ShapeFor(Topology::kSharedGpu, 4, 132, 4, 8), call),
            abi::Algorithm::kPushTwoShot);
}

TEST(Tuning, ACallInPlaceOnWindowsIsPushedOnlyInOneRound) {
  const kernels::Situation call{.operation = abi::Operation::kAllReduce,
                                .bytes = 1 << 20,
                                .on_windows = true,
                                .in_place = true};
  EXPECT_EQ(ChooseAlgorithm(ShapeFor(Topology::kSharedGpu, 2, 132, 2, 0), call),
            abi::Algorithm::kPush);
  EXPECT_EQ(ChooseAlgorithm(ShapeFor(Topology::kSharedGpu, 2, 132, 2, 16), call),
            abi::Algorithm::kTwoShot);
}

TEST(Planner, GivesALargeCallAKernelWithSeveralLoadsInFlight) {
  const std::vector<uint64_t> table(8, 4096);
  const kernels::Planner planner(
      {.shape = ShapeFor(Topology::kGpuPerRank, 8, 132, 1, 0), .scratch = table});
  const kernels::Launch launch =
      kernels::PlanCollective(planner, {.operation = abi::Operation::kAllGather,
                                        .input = {.peers = table, .place = {1}},
                                        .count = 1 << 19});
  EXPECT_FALSE(std::get<kernels::CallArguments>(launch.arguments).one_chunk);
}

void ExpectChunksToFit(const kernels::Launch& launch, const GroupShape& shape) {
  using enum abi::Algorithm;
  const auto& args = *static_cast<const kernels::CallArguments*>(launch.parameter());
  const uint64_t inbox = args.layout.channels * kernels::kTileBytes;
  ASSERT_EQ(abi::Unpack(args.fingerprint).blocks, launch.blocks);
  ASSERT_LE(launch.blocks, shape.max_blocks);
  ASSERT_EQ(launch.threads % 32, 0U);
  ASSERT_GE(launch.threads, 96U) << "a GPU would not record it";
  ASSERT_LE(std::max(args.direct, args.indirect), kPushTwoShot) << "no kernel would run it";
  ASSERT_NE(args.access == kernels::Access::kWindows ? args.direct : args.indirect, kAuto);
  for (const abi::Algorithm algorithm : {args.direct, args.indirect}) {
    if (algorithm != kPush && algorithm != kPushTwoShot) continue;
    ASSERT_LE(args.chunk_bytes, inbox * (algorithm == kPush ? 1 : shape.size));
  }
  ASSERT_LE(args.indirect == kOneShot ? args.chunk_bytes : 0, args.layout.staging_bytes);
  if (args.indirect != kTwoShot) return;
  ASSERT_GE(args.slot_bytes * shape.size, args.chunk_bytes);
  ASSERT_LE(args.slot_bytes * shape.size, args.layout.staging_bytes);
}

TEST(Planner, GivesEveryBlockWorkAndNeverOverfillsASlot) {
  std::mt19937_64 random(1);
  const std::vector<uint64_t> table(abi::kMaxRanks, 4096);
  for (int i = 0; i < 20'000; ++i) {
    const int ranks = 1 + static_cast<int>(random() % abi::kMaxRanks);
    GroupShape shape = ShapeFor(kTopologies[random() % 3], ranks, 132, 1 + (i % 8), 0);
    shape.shares_memory = random() % 2 == 0;
    const std::span peers(table.data(), ranks);
    const kernels::Operand operand{.peers = i % 2 == 0 ? peers : peers.first(0),
                                   .place = {i % 2 == 0 ? 1U : 0U}};
    const kernels::Launch launch = kernels::PlanCollective(
        kernels::Planner({.shape = shape, .scratch = peers}),
        {
            .input = operand,
            .output = operand,
            .count = 1 + (random() >> (23 + (random() % 41))),
            .algorithm = static_cast<abi::Algorithm>(random() % 5),
            .blocks = static_cast<uint32_t>(random() % (shape.max_blocks + 1)),
        });
    const auto& args = *static_cast<const kernels::CallArguments*>(launch.parameter());
    ASSERT_NO_FATAL_FAILURE(ExpectChunksToFit(launch, shape));
    ASSERT_EQ(abi::Unpack(args.fingerprint).count * 4, args.bytes);
    ASSERT_EQ(args.chunk_bytes % 16, 0U);
    ASSERT_LT(uint64_t{launch.blocks - 1} * args.chunk_bytes, args.bytes);
  }
}

TEST(Planner, CutsTheNormsRowsToFitThreadsAndSlotsByWhatTheFingerprintShows) {
  std::mt19937_64 random(1);
  const std::vector<uint64_t> table(abi::kMaxRanks, 4096);
  int held = 0;
  for (int i = 0; i < 20'000; ++i) {
    const int ranks = 1 + static_cast<int>(random() % (i % 2 == 0 ? 8 : abi::kMaxRanks));
    GroupShape shape = ShapeFor(kTopologies[random() % 3], ranks, 132, 1, 0);
    shape.shares_memory = random() % 2 == 0;
    const kernels::Planner planner({.shape = shape, .scratch = std::span(table.data(), ranks)});
    kernels::NormRequest request{};
    request.rows = 1 + static_cast<uint32_t>(random() >> (52 + random() % 12));
    request.columns =
        (1 + static_cast<uint32_t>(random() >> (49 + random() % 12))) * (i % 3 == 0 ? 1 : 8);
    request.type = request.normed_type = abi::DataType::kBfloat16;
    request.algorithm = static_cast<abi::Algorithm>(random() % 5);
    request.blocks = 1 + static_cast<uint32_t>(random() % shape.max_blocks);
    const kernels::Launch launch = kernels::PlanNorm(planner, request);
    const auto& args = std::get<kernels::NormArguments>(launch.arguments);
    ASSERT_NO_FATAL_FAILURE(ExpectChunksToFit(launch, shape));
    ASSERT_LE(launch.blocks, request.blocks);
    if (args.segments == 1 && !args.spread) {
      ASSERT_EQ(args.chunk_bytes % args.row_bytes, 0U);
      ASSERT_LT(uint64_t{launch.blocks - 1} * args.chunk_bytes, args.bytes);
    } else {
      ASSERT_EQ(args.segments, kernels::DivideUp(args.row_bytes, args.chunk_bytes));
      ASSERT_EQ(launch.blocks,
                args.spread ? args.rows * args.segments : std::min(args.rows, request.blocks));
    }
    if (args.row_threads != 0) {
      ++held;
      ASSERT_THAT(args.held_rows * args.row_threads,
                  ::testing::AllOf(::testing::Ge(32U), ::testing::Le(launch.threads)));
    }
    request.blocks = launch.blocks;
    ASSERT_EQ(
        std::get<kernels::NormArguments>(kernels::PlanNorm(planner, request).arguments).chunk_bytes,
        args.chunk_bytes);
  }
  EXPECT_GT(held, 5000);
}

TEST(Fingerprint, KeepsEveryFieldAtItsLimit) {
  const abi::Call call{abi::Operation::kAllReduce,
                       abi::DataType::kBfloat16,
                       abi::Reduction::kScaledSum,
                       abi::Algorithm::kPushTwoShot,
                       abi::kMaxBytes,
                       abi::kMaxRanks - 1,
                       kernels::kMaxBlocks,
                       true,
                       {0xff'ffff, abi::kMaxBytes},
                       {0xab'cdef, abi::kMaxBytes - 2},
                       0xfedc'ba98'7654'3210,
                       abi::Algorithm::kCopyEngine};
  EXPECT_EQ(abi::Unpack(abi::Pack(call)), call);
  for (const uint64_t word : abi::Pack(call).words) EXPECT_EQ(word >> 56, 0U);
}

TEST(Fingerprint, KeepsTheFieldsThatShareTheirBits) {
  using enum abi::Operation;
  constexpr uint64_t kMost = abi::kMaxBytes;
  const abi::Call calls[] = {
      {.operation = kReduceScatter, .input = {1, 2}, .rows = kMost, .row_length = 5},
      {.operation = kMoeDispatch, .output = {1, 2}, .capacity = kMost, .experts = 2048},
      {.operation = kMoeCombine, .input = {1, 2}, .capacity = kMost},
      {.operation = kPipelinedAllGather, .output = {1, 2}, .row_length = kMost, .one_lane = true},
      {.operation = kPipelinedReduceScatter, .output = {1, 2}, .has_scales = true}};
  for (const abi::Call& call : calls) EXPECT_EQ(abi::Unpack(abi::Pack(call)), call);
}

}  // namespace
}  // namespace symm::test

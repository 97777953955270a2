#include "kernels/collectives/inbox.h"
#include "tests/kernels/rig.h"
#include "tests/support/backends.h"
#include "tests/support/matchers.h"

namespace symm::test {
namespace {

constexpr Algorithm kNamed[] = {Algorithm::kPush, Algorithm::kPushTwoShot, Algorithm::kOneShot,
                                Algorithm::kTwoShot};

class CollectiveKernels : public BackendTest {};
SYMM_ON_BOTH_BACKENDS(CollectiveKernels);

// `base` with every operation and every algorithm, on windows and not, and in place and not.
std::vector<Case> EveryForm(Case base, bool multimem = false) {
  std::vector<Case> cases;
  for (const Op op : EveryOp()) {
    for (const Algorithm algorithm : AlgorithmsOf(op, multimem)) {
      for (int form = 0; form < 4; ++form) {
        base.op = op;
        base.algorithm = algorithm;
        base.on_windows = form / 2 == 0;
        base.in_place = form % 2 == 0;
        const Case allowed = base.Allowed();
        if (allowed.on_windows == base.on_windows && allowed.in_place == base.in_place)
          cases.push_back(allowed);
        ++base.seed;
      }
    }
  }
  return cases;
}

TEST_P(CollectiveKernels, MatchTheReferenceOnRandomCases) {
  const size_t max_bytes = on_gpu() ? 2 << 20 : 128 << 10;
  for (const int ranks : {1, 2, 3, 4, 5, 6, 7, 8, 11}) {
    const Rig rig(device(), ranks, max_bytes, on_gpu() ? 0 : 3);
    for (int i = 0; i < 200; ++i) {
      ASSERT_EQ(rig.Run(Case::Random((ranks * 1000) + i, max_bytes, rig.max_blocks())), "");
    }
  }
}

TEST_P(CollectiveKernels, TakeManyChunksInEveryForm) {
  for (const int ranks : {2, 3}) {
    const Rig rig(device(), ranks, 1 << 20, 2);
    for (const Case& call :
         EveryForm({.count = 200'003, .blocks = 1U + (ranks % 2), .any_root = 1})) {
      EXPECT_EQ(rig.Run(call), "");
    }
  }
}

TEST_P(CollectiveKernels, CombineEveryTypeWithEveryReduction) {
  const Rig rig(device(), 3, 64 << 10);
  uint64_t seed = 0;
  for (int type = SYMM_FLOAT32; type <= SYMM_UINT64; ++type) {
    for (int reduction = SYMM_SUM; reduction <= (type < SYMM_INT8 ? SYMM_MAX : SYMM_XOR);
         ++reduction) {
      for (const Algorithm algorithm : {Algorithm::kPush, Algorithm::kTwoShot}) {
        const Case call{.seed = ++seed,
                        .type = DataType{type},
                        .count = 2053,
                        .algorithm = algorithm,
                        .reduction = Reduction{reduction},
                        .scale = type < SYMM_INT8 ? -0.7 : -1001};
        EXPECT_EQ(rig.Run(call.Allowed()), "");
      }
    }
  }
}

TEST_P(CollectiveKernels, SplitRowsOfAnyLength) {
  const Rig rig(device(), 3, 1 << 20, 2);
  for (const size_t rows : {2, 7, 640, 40'000}) {
    for (uint64_t form = 0; form < 4; ++form) {
      EXPECT_EQ(rig.Run({.seed = form,
                         .type = DataType::kBfloat16,
                         .count = 480'000,
                         .on_windows = form < 2,
                         .op = Op::kReduceScatter,
                         .rows = rows}),
                "");
    }
  }
}

TEST_P(CollectiveKernels, CopyEnginesTakeAMessageLargerThanTheStaging) {
  const Rig rig(device(), 2, 3 << 20, 1);
  EXPECT_EQ(
      rig.Run({.count = 700'001, .algorithm = Algorithm::kCopyEngine, .op = Op::kReduceScatter}),
      "");
  EXPECT_GT(
      rig.Steps(0,
                {.count = 700'001, .algorithm = Algorithm::kCopyEngine, .op = Op::kReduceScatter})
          .size(),
      4U);
}

TEST(CollectiveKernelsOnHost, ServeTheLargestGroup) {
  const Rig rig(kHost, abi::kMaxRanks, 64 << 10, 2);
  for (const Case& call :
       EveryForm({.type = DataType::kBfloat16, .count = 5001, .blocks = 2, .any_root = 71})) {
    if (call.in_place) continue;
    EXPECT_EQ(rig.Run(call), "");
  }
}

TEST(CollectiveKernelsOnHost, GoThroughAnEmulatedSwitch) {
  for (const int ranks : {2, 3, 8}) {
    const Rig rig(kHost, ranks, 512 << 10, 2, /*multicast=*/true);
    for (const Case& call : EveryForm({.count = 100'003, .any_root = 1}, /*multimem=*/true)) {
      if (!kernels::IsMultimem(static_cast<abi::Algorithm>(call.algorithm))) continue;
      EXPECT_EQ(rig.Run(call), "");
    }
    for (int i = 0; i < 150; ++i) {
      for (int rank = 0; i % 10 == 0 && rank < ranks; ++rank)
        rig.Launch(rank, rig.planner(rank).Barrier());
      ASSERT_EQ(rig.Run(Case::Random((ranks * 1000) + i, 128 << 10, 2, /*multimem=*/true)), "");
    }
  }
}

TEST_P(CollectiveKernels, AdvanceTheSequenceOnceACallWhateverTheGrid) {
  const Rig rig(device(), 2, 1 << 20);
  uint64_t calls = 0;
  for (const uint32_t blocks : {1, 3, 2}) {
    for (const size_t count : {0, 1, 100'000}) {
      ASSERT_EQ(rig.Run({.count = count, .algorithm = kNamed[++calls % 4], .blocks = blocks}), "");
    }
  }
  const std::vector<uint64_t> expected(rig.max_blocks(), calls);
  EXPECT_THAT(
      rig.Read(rig.scratch(1) + offsetof(kernels::Control, sequence), expected.size() * 8),
      ::testing::ElementsAreArray(std::as_bytes(std::span(expected)).data(), expected.size() * 8));
}

TEST_P(CollectiveKernels, StayCorrectAsCountersWrap) {
  for (const int power : {30, 31, 32, 63}) {
    const Rig rig(device(), 3, 32 << 10);
    const uint64_t start = (uint64_t{1} << power) - 5;
    rig.SetCounters(start, {start, start});
    for (int i = 0; i < 40; ++i) {
      ASSERT_EQ(rig.Run(Case::Random((power * 100) + i, 32 << 10, 3)), "") << "2^" << power;
    }
  }
}

TEST_P(CollectiveKernels, ClearTheInboxBeforeAFlagCanRecur) {
  const Rig rig(device(), 2, 4096);
  const auto push = [&](uint64_t seed, size_t count) {
    return rig.Run({.seed = seed, .count = count, .algorithm = Algorithm::kPush, .blocks = 1});
  };
  // Long messages leave lines behind that short ones, 2^30 rounds later, do not overwrite.
  ASSERT_EQ(push(1, 1024), "");
  ASSERT_EQ(push(2, 1024), "");
  rig.SetCounters(2, {0, kernels::kRoundsBetweenClears - 1});
  ASSERT_EQ(push(3, 1), "");

  // The first message's flag comes round again, and must find nothing.
  rig.SetCounters(3, {2, 2 * kernels::kRoundsBetweenClears});
  const Bytes inbox = rig.Read(rig.scratch(0) + kernels::ScratchLayout::kInboxOffset, 32 << 10);
  EXPECT_THAT(inbox, ::testing::Each(std::byte{0}));
  EXPECT_EQ(push(4, 1024), "");
}

}  // namespace
}  // namespace symm::test

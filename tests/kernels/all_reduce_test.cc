#include "kernels/collectives/inbox.h"
#include "tests/kernels/rig.h"
#include "tests/support/backends.h"
#include "tests/support/matchers.h"

namespace symm::test {
namespace {

constexpr Algorithm kNamed[] = {Algorithm::kPush, Algorithm::kPushTwoShot, Algorithm::kOneShot,
                                Algorithm::kTwoShot};

class AllReduceKernels : public BackendTest {};
SYMM_ON_BOTH_BACKENDS(AllReduceKernels);

TEST_P(AllReduceKernels, MatchTheReferenceOnRandomCases) {
  const size_t max_bytes = on_gpu() ? 4 << 20 : 128 << 10;
  for (const int ranks : {1, 2, 3, 4, 5, 8, 11}) {
    const Rig rig(device(), ranks, max_bytes, on_gpu() ? 0 : 3);
    for (int i = 0; i < (on_gpu() ? 150 : 60); ++i) {
      ASSERT_EQ(rig.Run(Case::Random((ranks * 1000) + i, max_bytes, rig.max_blocks())), "");
    }
  }
}

TEST_P(AllReduceKernels, TakeManyChunksInEveryForm) {
  for (const int ranks : {2, 3}) {
    const Rig rig(device(), ranks, 1 << 20, 2);
    for (const Algorithm algorithm : kNamed) {
      for (int form = 0; form < 4; ++form) {
        EXPECT_EQ(rig.Run({.seed = 7,
                           .count = 200'003,
                           .algorithm = algorithm,
                           .blocks = 1U + (ranks % 2),
                           .on_windows = form / 2 == 0,
                           .in_place = form % 2 == 0}),
                  "");
      }
    }
  }
}

TEST(AllReduceKernelsOnHost, ServeTheLargestGroup) {
  const Rig rig(kHost, abi::kMaxRanks, 64 << 10, 2);
  uint64_t seed = 0;
  for (const Algorithm algorithm : kNamed) {
    for (const bool on_windows : {false, true}) {
      EXPECT_EQ(rig.Run({++seed, DataType::kBfloat16, 5001, algorithm, 2, on_windows}), "");
    }
  }
}

TEST_P(AllReduceKernels, AdvanceTheSequenceOnceACallWhateverTheGrid) {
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

TEST_P(AllReduceKernels, StayCorrectAsCountersWrap) {
  for (const int power : {30, 31, 32, 63}) {
    const Rig rig(device(), 3, 32 << 10);
    const uint64_t start = (uint64_t{1} << power) - 5;
    rig.SetCounters(start, {start, start});
    for (int i = 0; i < 40; ++i) {
      ASSERT_EQ(rig.Run(Case::Random((power * 100) + i, 32 << 10, 3)), "") << "2^" << power;
    }
  }
}

TEST_P(AllReduceKernels, ClearTheInboxBeforeAFlagCanRecur) {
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

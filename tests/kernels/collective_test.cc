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
    const Rig rig(kHost, ranks, 512 << 10, 2, Rig::With::kMulticast);
    for (const Case& call : EveryForm({.count = 20'003, .any_root = 1}, /*multimem=*/true)) {
      if (!kernels::IsMultimem(static_cast<abi::Algorithm>(call.algorithm))) continue;
      EXPECT_EQ(rig.Run(call), "");
    }
    for (int i = 0; i < 150; ++i) {
      for (int rank = 0; i % 10 == 0 && rank < ranks; ++rank)
        rig.Launch(rank, kernels::PlanBarrier(rig.planner(rank)));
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
  uint64_t progress = 0;
  std::memcpy(&progress, rig.Read(rig.scratch(1) + offsetof(kernels::Control, progress), 8).data(),
              8);
  EXPECT_EQ(progress, calls * kernels::kMaxBlocks);
}

// A sum that fell behind would cost every later call its early start.
TEST_P(CollectiveKernels, AddToAPeersMemoryOnlyWithRemoteAtomics) {
  using kernels::BlockState;
  for (const Rig::With with : {Rig::With::kNothing, Rig::With::kNoAtomics}) {
    const Rig rig(device(), 3, 32 << 10, 3, with);
    for (int i = 0; i < 40; ++i) ASSERT_EQ(rig.Run(Case::Random(i, 32 << 10, 3)), "");
    for (uint32_t block = 0; block < rig.max_blocks(); ++block) {
      const uint64_t at =
          rig.scratch(1) + offsetof(kernels::Control, blocks) + (block * sizeof(BlockState));
      BlockState state{};
      std::memcpy(&state, rig.Read(at, sizeof(state)).data(), sizeof(state));
      EXPECT_GT(state.calls, 0U);
      EXPECT_EQ(state.peers_calls, with == Rig::With::kNoAtomics ? 0 : 2 * state.calls);
    }
  }
}

TEST_P(CollectiveKernels, StayCorrectAsCountersWrap) {
  for (const int power : {8, 25, 32, 63}) {
    const Rig rig(device(), 3, 32 << 10);
    const uint64_t start = (uint64_t{1} << power) - 5;
    rig.SetCounters(start);
    for (int i = 0; i < 40; ++i) {
      ASSERT_EQ(rig.Run(Case::Random((power * 100) + i, 32 << 10, 3)), "") << "2^" << power;
    }
  }
}

// Each rank's memory is shared or not at random, and misaligned memory is never offered.
TEST_P(CollectiveKernels, MatchTheReferenceWhateverMemoryIsShared) {
  const size_t max_bytes = on_gpu() ? 4 << 20 : 256 << 10;
  for (const int ranks : {2, 3, 4, 8}) {
    const Rig rig(device(), ranks, max_bytes, on_gpu() ? 0 : 3, Rig::With::kSharing);
    for (int i = 0; i < 150; ++i) {
      Case call = Case::Random((ranks * 7000) + i, max_bytes, rig.max_blocks());
      call.on_windows = false;
      if (call.algorithm == Algorithm::kCopyEngine) continue;
      rig.SetShared(i % ranks, i % 5 != 0);
      ASSERT_EQ(rig.Run(call), "");
      rig.SetShared(i % ranks, true);
    }
  }
}

TEST_P(CollectiveKernels, ARankMayRunItsBlocksInTurns) {
  const Rig rig(device(), 2, 2 << 20, 10);
  EXPECT_EQ(rig.Steps(1, {.count = 100'003, .blocks = 10, .overlapping_rank = 1}).size(), 1U);
  for (const Case& call : EveryForm({.count = 262'147, .blocks = 10, .overlapping_rank = 1})) {
    if (call.algorithm == Algorithm::kCopyEngine) continue;
    EXPECT_TRUE(rig.Steps(1, call).size() == 2 || abi::IsUneven(rig.Request(1, call).operation));
    EXPECT_EQ(rig.Run(call), "");
  }
}

// A packet borrows bits of the data, and gives them back in either phase.
TEST_P(CollectiveKernels, PushesKeepEveryBit) {
  const Rig rig(device(), 2, 64 << 10, 1);
  for (uint64_t round = 0; round < 8; ++round) {
    const Case call{.type = DataType::kUint64,
                    .count = 132,
                    .algorithm = Algorithm::kPush,
                    .op = Op::kBroadcast};
    std::vector<uint64_t> words = {0, 0, ~uint64_t{0}, ~uint64_t{0}};
    for (int bit = 0; bit < 64; ++bit) {
      words.push_back((round < 4 ? 0 : ~uint64_t{0}) ^ (uint64_t{1} << bit));
      words.push_back(uint64_t{1} << (63 - bit));
    }
    rig.Write(reinterpret_cast<uint64_t>(rig.Request(0, call).input.address),
              std::as_bytes(std::span(words)));
    for (const int rank : {0, 1}) rig.Launch(rank, rig.Plan(rank, call));
    rig.Synchronize();
    EXPECT_THAT(
        rig.Read(reinterpret_cast<uint64_t>(rig.Request(1, call).output.address), call.bytes()),
        ::testing::ElementsAreArray(std::as_bytes(std::span(words))));
  }
}

// Whole vectors, in one short chunk a block or in several.
TEST_P(CollectiveKernels, TheLeanOnesTakeEveryForm) {
  for (const int ranks : {2, 3, 4, 8}) {
    const Rig rig(device(), ranks, 512 << 10, 2);
    uint64_t seed = ranks;
    for (const size_t count : {1536, 98'304}) {
      for (Case call : EveryForm({.seed = count, .count = count, .any_root = 1})) {
        constexpr Reduction kSums[] = {Reduction::kSum, Reduction::kAverage, Reduction::kScaledSum};
        call.type = DataType{SYMM_FLOAT32 + static_cast<int>(++seed % 3)};
        call.reduction = kSums[seed / 3 % 3];
        call.scale = 0.3;
        EXPECT_EQ(rig.Run(call.Allowed()), "");
      }
    }
  }
}

TEST_P(CollectiveKernels, AveragesAndScaledSumsHaveTheReferencesBitsAtAnySize) {
  for (const int ranks : {2, 3, 4, 6, 8, 9}) {
    const Rig rig(device(), ranks, 64 << 10);
    uint64_t seed = 0;
    for (const DataType type : {DataType::kFloat32, DataType::kFloat16, DataType::kBfloat16}) {
      for (const Reduction reduction : {Reduction::kAverage, Reduction::kScaledSum}) {
        Case call{.seed = ++seed,
                  .type = type,
                  .algorithm = kNamed[(seed + ranks) % 4],
                  .reduction = reduction,
                  .scale = 0.3};
        // Only whole vectors get a lean kernel.
        for (const uint64_t count : {8192, 8195}) {
          call.count = count;
          EXPECT_EQ(rig.Run(call.Allowed()), "");
        }
      }
    }
  }
}

}  // namespace
}  // namespace symm::test

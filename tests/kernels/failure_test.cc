#include <cstring>
#include <functional>

#include "tests/kernels/rig.h"
#include "tests/support/backends.h"
#include "tests/support/matchers.h"
#include "tests/support/programs.h"

namespace symm::test {
namespace {

using abi::Cause;

// One case for each protocol.
std::vector<Case> EveryRoutine() {
  std::vector<Case> cases;
  for (const Op op : {Op::kAllReduce, Op::kReduceScatter, Op::kBroadcast, Op::kAllToAllV}) {
    for (const Algorithm algorithm : AlgorithmsOf(op)) {
      for (const bool on_windows : {false, true}) {
        if (algorithm == Algorithm::kCopyEngine || (algorithm == Algorithm::kPush && on_windows))
          continue;
        cases.push_back({.seed = 1,
                         .count = 3000,
                         .algorithm = algorithm,
                         .blocks = 2,
                         .on_windows = on_windows,
                         .op = op});
      }
    }
  }
  return cases;
}

void ExpectFailure(const Rig& rig, std::initializer_list<int> ranks, Cause cause,
                   uint64_t culprit) {
  rig.Synchronize();
  for (const int rank : ranks) {
    EXPECT_EQ(rig.page(rank).failure.cause, cause) << "on rank " << rank;
    EXPECT_EQ(rig.page(rank).failure.culprit, culprit) << "on rank " << rank;
  }
}

class FailingKernels : public BackendTest {
 protected:
  // Ranks 0 and 1 of 3 make each kind of call. `end` must stop them once both say that they wait.
  static void ForEachStuckCall(const std::function<void(const Rig&)>& end) {
    for (const Case& call : EveryRoutine()) {
      SCOPED_TRACE(call.Describe());
      const Rig rig(device(), 3, 16 << 10);
      for (const int rank : {0, 1}) rig.Launch(rank, rig.Plan(rank, call));
      for (const int rank : {0, 1}) {
        ASSERT_TRUE(
            Eventually([&] { return abi::LoadWord(rig.page(rank).waits[2].sequence) == 1; }));
      }
      end(rig);
    }
  }
};
SYMM_ON_BOTH_BACKENDS(FailingKernels);

TEST_P(FailingKernels, ALostRankEndsEveryWait) {
  ForEachStuckCall([](const Rig& rig) {
    abi::StoreWord(rig.page(0).lost.words[0], 1 << 2);
    ExpectFailure(rig, {0, 1}, Cause::kLost, 2);
  });
}

TEST_P(FailingKernels, ARankThatLeftEndsEveryWait) {
  ForEachStuckCall([](const Rig& rig) {
    abi::StoreWord(rig.page(1).left.words[0], 1 << 2);
    ExpectFailure(rig, {0, 1}, Cause::kLeft, 2);
  });
}

TEST_P(FailingKernels, AnAbortEndsEveryWait) {
  ForEachStuckCall([](const Rig& rig) {
    abi::StoreWord(rig.page(1).abort, 1 + 1);
    ExpectFailure(rig, {0, 1}, Cause::kAborted, 1);
  });
}

TEST_P(FailingKernels, TheDeadlineEndsEveryWaitAndTheLateRankHearsWhy) {
  ForEachStuckCall([](const Rig& rig) {
    abi::StoreWord(rig.page(0).timeout_ns, 1'000'000);
    ExpectFailure(rig, {0, 1}, Cause::kLate, 2);
    EXPECT_EQ(rig.page(1).failure.missing.words[0], 1U << 2);
    EXPECT_EQ(rig.page(1).failure.reporter, 0U);
    rig.Launch(2, kernels::PlanBarrier(rig.planner(2)));
    ExpectFailure(rig, {2}, Cause::kLate, 2);
  });
}

// There a call looks only at the device's copy of the failure word before it sends.
TEST_P(FailingKernels, NothingIsSentAfterAFailedCallOrReceiveThroughHostMemory) {
  const Case push{.count = 100, .algorithm = Algorithm::kPush, .on_windows = false};
  for (const bool receives : {false, true}) {
    const Rig rig(device(), 2, 16 << 10, 3, Rig::With::kHostMemory);
    EXPECT_EQ(rig.Run(push), "");
    const kernels::TransferRequest receive{false, 1, rig.Request(0, push).output.address, 4,
                                           abi::DataType::kUint8};
    abi::StoreWord(rig.page(0).timeout_ns, 1'000'000);
    rig.Launch(0, receives ? kernels::PlanTransfers(rig.planner(0), {&receive, 1})
                           : kernels::PlanBarrier(rig.planner(0)));
    ExpectFailure(rig, {0}, Cause::kLate, 1);
    if (!receives) rig.Launch(1, kernels::PlanBarrier(rig.planner(1)));
    rig.Launch(0, rig.Plan(0, push));
    rig.Launch(1, rig.Plan(1, push));
    ExpectFailure(rig, {1}, Cause::kLate, 1);
  }
}

TEST_P(FailingKernels, ALostRankIsNoticedWhileAnotherIsMerelySlow) {
  const Rig rig(device(), 3, 0);
  rig.Launch(0, kernels::PlanBarrier(rig.planner(0)));
  abi::StoreWord(rig.page(0).lost.words[0], 1 << 2);
  ExpectFailure(rig, {0}, Cause::kLost, 2);
  EXPECT_LT(rig.page(0).failure.waited_ns, rig.page(0).timeout_ns);
}

bool FirstCallShowsAsEnded(const Rig& rig, int rank) {
  const auto history = std::make_unique<abi::History>();
  const Bytes bytes =
      rig.Read(kernels::BitsOf(rig.planner(rank).common().history), sizeof(*history));
  std::memcpy(history.get(), bytes.data(), bytes.size());
  const auto call = abi::ReadCall(*history, 1);
  return call.has_value() && call->ended;
}

TEST_P(FailingKernels, ACallOfTwoKernelsHasEndedOnlyAfterTheSecond) {
  const Rig rig(device(), 2, 0);
  for (const auto plan : {kernels::PlanOpening, kernels::PlanClosing}) {
    for (const int rank : {0, 1}) rig.Launch(rank, plan(rig.planner(rank), {}));
    rig.Synchronize();
    EXPECT_EQ(FirstCallShowsAsEnded(rig, 0), plan == kernels::PlanClosing);
  }
}

TEST_P(FailingKernels, ACallHasNotEndedIfOnlyItsRecordingBlockHas) {
  const Rig rig(device(), 2, 16 << 10);
  const Case call{.count = 3000, .algorithm = Algorithm::kOneShot, .blocks = 2};
  kernels::Launch first_block = rig.Plan(1, call);
  ASSERT_EQ(first_block.blocks, 2);
  first_block.blocks = 1;
  std::visit([](auto& args) { args.turn = {0, 2}; }, first_block.arguments);
  rig.Launch(0, rig.Plan(0, call));
  rig.Launch(1, first_block);
  // A copy from a GPU may wait for its kernels.
  if (device() == client::Device::kHost) {
    const abi::History& history = *rig.planner(0).common().history;
    ASSERT_TRUE(
        Eventually([&] { return abi::ReadCall(history, 1).value_or(abi::RecordedCall{}).ended; }));
  }
  ASSERT_TRUE(Eventually([&] { return abi::LoadWord(rig.page(0).waits[1].sequence) == 1; }));
  abi::StoreWord(rig.page(0).abort, 1);
  ExpectFailure(rig, {0}, Cause::kAborted, 0);
  EXPECT_FALSE(FirstCallShowsAsEnded(rig, 0));
}

// A peer that disagrees still sends its data, so only the warp that hears its greeting fails.
TEST_P(FailingKernels, APushWhoseWarpsEndApartHoldsIfOneHasFailed) {
  enum Peer : uint8_t { kLate, kInTheSameKernel, kInAnotherKernel };
  for (const Peer peer : {kLate, kInTheSameKernel, kInAnotherKernel}) {
    for (const uint64_t count : {8, 2048, 8192}) {
      SCOPED_TRACE(testing::Message() << count << " elements, peer " << int{peer});
      const Rig rig(device(), 2, 16 << 10);
      const Case call{.type = DataType::kBfloat16,
                      .count = count,
                      .algorithm = Algorithm::kPush,
                      .blocks = 2,
                      .on_windows = false};
      abi::StatusPage& page = rig.page(0);
      abi::StoreWord(page.release, 0);
      if (peer == kLate) abi::StoreWord(page.timeout_ns, 1'000'000);
      rig.Launch(0, rig.Plan(0, call));
      kernels::Request odd = rig.Request(1, call);
      odd.row_length = 8;
      if (peer == kInAnotherKernel) odd.type = abi::DataType::kFloat16;
      if (peer != kLate) rig.Launch(1, kernels::PlanCollective(rig.planner(1), odd));
      EXPECT_TRUE(Eventually(
          [&] { return abi::LoadWord(reinterpret_cast<uint64_t&>(page.failure.cause)) != 0; }));
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      EXPECT_FALSE(rig.Idle(0));
      abi::StoreWord(page.release, 1);
      rig.Synchronize();
      EXPECT_EQ(page.failure.cause, peer == kLate ? Cause::kLate : Cause::kMismatch);
      EXPECT_EQ(page.failure.sequence, 1U);
      EXPECT_FALSE(FirstCallShowsAsEnded(rig, 0));
    }
  }
}

TEST_P(FailingKernels, ARankThatHasDoneItsPartMayGo) {
  const Rig rig(device(), 3, 4096);
  const Case call{.count = 100, .algorithm = Algorithm::kPush};
  rig.Load(call);
  rig.Launch(2, rig.Plan(2, call));
  ASSERT_TRUE(Eventually([&] { return abi::LoadWord(rig.page(2).waits[0].sequence) == 1; }));
  abi::StoreWord(rig.page(0).lost.words[0], 1 << 2);
  rig.Launch(0, rig.Plan(0, call));
  ASSERT_TRUE(Eventually([&] { return abi::LoadWord(rig.page(0).waits[1].sequence) == 1; }));
  rig.Launch(1, rig.Plan(1, call));
  EXPECT_EQ(rig.Verify(call), "");
}

TEST_P(FailingKernels, EveryKindOfDisagreementShowsBothSidesOnEveryRank) {
  using Request = kernels::Request;
  const std::vector<std::function<void(Request&)>> changes = {
      [](Request& r) { --r.count; },
      [](Request& r) { r.count = 0; },
      [](Request& r) { r.type = abi::DataType::kFloat16; },
      [](Request& r) {
        r.algorithm =
            r.algorithm == abi::Algorithm::kPush ? abi::Algorithm::kOneShot : abi::Algorithm::kPush;
      },
      [](Request& r) { r.blocks = 3; },
      [](Request& r) {
        r.operation = abi::Operation::kReduce, r.algorithm = {}, r.reduction = abi::Reduction::kSum;
      },
      [](Request& r) { r.reduction = abi::Reduction::kMax; },
      [](Request& r) { r.row_length = 3; },
      [](Request& r) { r.root = 2; },
      [](Request& r) { r.input.place.window += 7, r.count -= r.input.in_window() ? 0 : 1; },
      [](Request& r) { r.input.place.offset += 16, r.count -= r.input.in_window() ? 0 : 1; },
  };
  for (const Case& call : EveryRoutine()) {
    for (size_t change = 0; change < changes.size() && !call.uneven(); ++change) {
      SCOPED_TRACE(call.Describe() + ", change " + std::to_string(change));
      const Rig rig(device(), 3, 16 << 10);
      Request odd = rig.Request(1, call);
      changes[change](odd);
      const kernels::Launch launches[] = {
          rig.Plan(0, call), kernels::PlanCollective(rig.planner(1), odd), rig.Plan(2, call)};
      const auto call_of = [&](uint64_t rank) {
        return abi::Unpack(
            static_cast<const kernels::CallArguments*>(launches[rank].parameter())->fingerprint);
      };
      for (int rank = 0; rank < 3; ++rank) rig.Launch(rank, launches[rank]);
      rig.Synchronize();
      for (int rank = 0; rank < 3; ++rank) {
        const abi::Failure& failure = rig.page(rank).failure;
        ASSERT_EQ(failure.cause, Cause::kMismatch);
        EXPECT_TRUE(failure.reporter == 1 || failure.culprit == 1);
        EXPECT_EQ(abi::Unpack(failure.reporter_call), call_of(failure.reporter));
        EXPECT_EQ(abi::Unpack(failure.culprit_call), call_of(failure.culprit));
      }
    }
  }
}

TEST_P(FailingKernels, NoPeerWindowIsTouchedOnDisagreement) {
  const Rig rig(device(), 2, 16 << 10);
  const Case call{.count = 4000, .algorithm = Algorithm::kTwoShot, .blocks = 3};
  rig.Load(call);
  rig.Launch(0, rig.Plan(0, call));
  rig.Launch(1, kernels::PlanBarrier(rig.planner(1)));
  rig.Synchronize();
  EXPECT_EQ(rig.page(0).failure.cause, Cause::kMismatch);
  const auto output = reinterpret_cast<uint64_t>(rig.Request(1, call).output.address);
  EXPECT_THAT(rig.Read(output, call.bytes()), ::testing::Each(Case::kGuardValue));
}

TEST_P(FailingKernels, TheFirstFailureSticks) {
  const Rig rig(device(), 2, 4096);
  abi::StoreWord(rig.page(0).timeout_ns, 1'000'000);
  rig.Launch(0, kernels::PlanBarrier(rig.planner(0)));
  rig.Synchronize();
  abi::StoreWord(rig.page(0).abort, 1);
  abi::StoreWord(rig.page(0).timeout_ns, ~uint64_t{0});
  for (const Case& call : EveryRoutine()) {
    for (const int rank : {0, 1})
      rig.Launch(rank, rig.Plan(rank, {.count = 9, .algorithm = call.algorithm, .op = call.op}));
  }
  ExpectFailure(rig, {0, 1}, Cause::kLate, 1);
}

}  // namespace
}  // namespace symm::test

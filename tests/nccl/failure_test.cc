// What a program sees after a call has failed.

#include <csignal>
#include <fstream>
#include <thread>

#include "proto/abi/status_page.h"
#include "tests/nccl/fixture.h"

namespace symm::test {
namespace {

// Whether the stream's work so far has ended.
bool Passed(const Driven& me) {
  SetDevice(me.device);
  CUevent event = nullptr;
  Check(Cuda().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  Check(Cuda().cuEventRecord(event, me.stream));
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const CUresult state = Cuda().cuEventQuery(event);
  Check(Cuda().cuEventDestroy(event));
  return state == CUDA_SUCCESS;
}

TEST_P(Nccl, AFailedCallHoldsItsStreamUntilTheProgramGivesUp) {
  int gone = 1;
  const std::function<ncclResult_t(ncclComm_t)> ways[] = {
      ncclCommAbort, ncclCommDestroy,
      [](ncclComm_t comm) { return ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT); },
      [&](ncclComm_t comm) {
        return ncclCommShrink(comm, &gone, 1, Kept(), nullptr, NCCL_SHRINK_DEFAULT);
      }};
  for (const auto& give_up : ways) {
    const std::vector<Driven> ranks = Start(2);
    Check(ranks[0].Sum());
    Check(ncclCommDestroy(ranks[1].comm));
    EXPECT_TRUE(Gave(FailureOf(ranks[0].comm), ncclRemoteError, "rank 1 left"));
    EXPECT_EQ(ranks[0].Sum(), ncclRemoteError);
    EXPECT_FALSE(Passed(ranks[0]));
    EXPECT_EQ(give_up(ranks[0].comm), ncclSuccess);
    ranks[0].Output();
  }
}

TEST_P(Nccl, AbortingPassesNothingOnThroughACommunicatorThatIsQueuedBehind) {
  for (const bool replays : {false, true}) {
    const std::vector<Driven> idle = Start(2);
    const std::vector<Driven> first = Start(2);
    const std::vector<Driven> next = Start(2);
    const Driven& me = first[0];
    const Replay both(me.stream, [&] {
      Check(me.Sum());
      Check(me.Sum(next[0].comm));
    });
    const Replay second(me.stream, [&] { Check(me.Sum(next[0].comm)); });
    for (int turn = 0; turn < 2; ++turn) {
      if (replays) {
        both.Launch(me.stream);
      } else {
        Check(me.Sum());
        Check(me.Sum(next[0].comm));
      }
    }
    Check(ncclCommAbort(me.comm));
    me.Output();
    EXPECT_TRUE(Gave(StateOf(next[0].comm), ncclRemoteError, "queued behind a failed one"));
    next[1].Sum();
    EXPECT_TRUE(Gave(FailureOf(next[1].comm), ncclRemoteError, "rank 0 aborted"));
    Check(ncclCommAbort(next[1].comm));

    // Only the calls that were queued went on.
    SetDevice(me.device);
    second.Launch(me.stream);
    EXPECT_FALSE(Passed(me));
    Check(ncclCommAbort(next[0].comm));
    me.Output();

    Check(InGroup([&] {
      for (const Driven& rank : idle) Check(rank.Sum());
    }));
    EXPECT_THAT(idle[1].Output(), Each(3.0F));
  }
}

TEST_P(Nccl, AbortingEndsTheOtherCommunicatorAtTheDaemonIfTheDriverIsStuck) {
  if (GetParam()) GTEST_SKIP() << "only the simulated driver can be made to stall";
  const std::vector<Driven> first = Start(2);
  const std::vector<Driven> next = Start(2);
  Check(first[0].Sum());
  Check(first[0].Sum(next[0].comm));
  Simulated().Stall("cuMemcpyAsync", simulated::kOtherProcess);
  Check(ncclCommRevoke(first[0].comm, NCCL_REVOKE_DEFAULT));
  EXPECT_TRUE(Gave(StateOf(next[1].comm), ncclRemoteError, "rank 0 aborted"));
  Simulated().Heal();
}

TEST_P(Nccl, FinalisingOrDestroyingReportsAFailure) {
  for (const auto end : {ncclCommFinalize, ncclCommDestroy}) {
    const std::vector<Driven> ranks = Start(2);
    Check(ranks[0].Sum());
    Check(ncclCommDestroy(ranks[1].comm));
    EXPECT_TRUE(Gave(end(ranks[0].comm), ncclRemoteError, "rank 1 left"));
    // Finalising leaves the handle, and the failure has been heard of.
    EXPECT_EQ(ncclCommDestroy(ranks[0].comm),
              end == ncclCommFinalize ? ncclSuccess : ncclInvalidArgument);
  }
}

TEST_P(Nccl, ExitingReportsAFailure) {
  const Outcome outcome = RunToEnd({Program("nccl_scenario"), "exit_after_a_failure"});
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.errors, HasSubstr("ranks disagree"));
}

TEST_P(Nccl, AProgramThatOnlyReplaysNeverReadsAWrongSum) {
  const TempDir dir;
  const std::string id = dir.path() + "/id";
  Child reader({Program("nccl_scenario"), "replay_unchecked", id},
               {{"RANK", "0"}, {"WORLD_SIZE", "2"}});
  const Child peer({Program("nccl_peer"), id, "stay"}, {{"RANK", "1"}, {"WORLD_SIZE", "2"}});
  ASSERT_TRUE(reader.Prints("replayed")) << reader.errors();
  peer.Signal(SIGKILL);
  EXPECT_EQ(reader.Wait(), 1);
  EXPECT_THAT(reader.output(), Not(HasSubstr("sum")));
  EXPECT_THAT(reader.errors(), HasSubstr("rank 1 died"));
}

TEST_P(Nccl, ARankThatHasGoneFailsOnlyACallThatNeedsIt) {
  for (const auto& [ending, cause] :
       {std::pair{"return", "rank 1 left"}, {"_exit", "rank 1 died"}}) {
    const TempDir dir;
    const ncclUniqueId id = NewId();
    std::ofstream(dir.path() + "/id").write(id.internal, sizeof(id));
    Child peer({Program("nccl_peer"), dir.path() + "/id", ending},
               {{"RANK", "1"}, {"WORLD_SIZE", "2"}});
    ncclComm_t* comm = Kept();
    Check(ncclCommInitRank(comm, 2, id, 0));
    EXPECT_EQ(peer.Wait(), 0) << peer.errors();
    Ctl({"status"});
    EXPECT_EQ(StateOf(*comm), ncclSuccess);
    const Driven me(*comm, 0);
    me.Sum();
    EXPECT_TRUE(Gave(FailureOf(*comm), ncclRemoteError, cause));
    int gone = 1;
    Check(ncclCommShrink(*comm, &gone, 1, Kept(), nullptr, NCCL_SHRINK_DEFAULT));
    EXPECT_EQ(StateOf(*comm), ncclSuccess);
  }
}

// No test can wait for ever, so this one reads what the kernels read.
TEST_P(Nccl, ACallHasNoDeadlineUnlessAskedFor) {
  const auto deadlines = [] {
    std::vector<uint64_t> found;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find("symm-status") == std::string::npos) continue;
      const auto* page = reinterpret_cast<const abi::StatusPage*>(std::stoull(line, nullptr, 16));
      found.push_back(page->timeout_ns);
    }
    return found;
  };
  Start(1);
  EXPECT_THAT(deadlines(), Contains(UINT64_MAX));
  const ScopedVariable timeout("SYMM_TIMEOUT", "600s");
  Start(1);
  EXPECT_THAT(deadlines(), Contains(600'000'000'000));
}

#if NCCL_VERSION_CODE >= 23200
TEST_P(Nccl, AJoinHasTheDeadlineThatIsAskedFor) {
  const ncclUniqueId id = NewId();
  ncclComm_t* comm = Kept();
  const ScopedVariable timeout("SYMM_TIMEOUT", "50ms");
  EXPECT_TRUE(Gave(ncclCommInitRank(comm, 2, id, 0), ncclTimeout, "SYMM_TIMEOUT"));
}
#endif

// A conditional node's body can have no event nodes.
TEST_P(Nccl, WithoutGraphMixingAGraphHasNoEventNodes) {
  if (GetParam()) GTEST_SKIP() << "it needs the simulated driver to count calls";
  const auto event_nodes = [&] {
    const Driven me = Start(1)[0];
    const simulated::Fault& watch = Simulated().Fail(
        "cuGraphAddEventRecordNode", simulated::kOtherProcess, CUDA_ERROR_UNKNOWN, /*skip=*/100);
    const Replay replay(me.stream, [&] { Check(me.Sum()); });
    const int added = watch.matches;
    Simulated().Heal();
    replay.Launch(me.stream);
    EXPECT_THAT(me.Output(), Each(1));
    return added;
  };
  EXPECT_EQ(event_nodes(), 1);
  const ScopedVariable mixing("NCCL_GRAPH_MIXING_SUPPORT", "0");
  EXPECT_EQ(event_nodes(), 0);
}

}  // namespace
}  // namespace symm::test

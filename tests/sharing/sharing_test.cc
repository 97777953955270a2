// Sharing ordinary memory, with real processes and a real symmd, on simulated GPUs and a real one.

#include <absl/strings/str_split.h>

#include "client/src/sharing/gap_backoff.h"
#include "tests/node/fixture.h"
#include "tests/support/api.h"
#include "tests/support/backends.h"

namespace symm::test {
namespace {

// The parameter is whether to use a real GPU.
class MemorySharing : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) {
      SYMM_REQUIRE_GPU();
      real_ = std::make_unique<Daemon>();
    } else {
      node_ = std::make_unique<SimulatedNode>();
    }
  }

  Daemon& daemon() { return GetParam() ? *real_ : node_->daemon(); }
  // For a test that frees memory without withdrawing it.
  void AllowFreeingOpenMemory() {
    if (node_ != nullptr) node_->state().frees_open_memory = true;
  }
  // Only then does a process's free memory show what it has mapped of its peers'.
  void UseOneGpu() { one_gpu_ = true; }

  // A process for each script, with `each` ranks.
  Ranks Start(const std::vector<std::string>& scripts, Environment environment = {}, int each = 1) {
    environment.merge(GetParam() ? real_->environment() : node_->environment());
    environment["SYMM_GROUP"] = "tp";
    environment["WORLD_SIZE"] = std::to_string(scripts.size() * each);
    Ranks ranks;
    for (const std::string& script : scripts) {
      const int first = ranks.count() * each;
      Steps command = {Program("sharing_rank"), "", "start"};
      for (int rank = first; rank < first + each; ++rank)
        command[1] += (rank > first ? "," : "") + std::to_string(GetParam() || one_gpu_ ? 0 : rank);
      for (const auto step : absl::StrSplit(script, ' ')) command.emplace_back(step);
      // A rank that leaves stops the others' sharing.
      if (!command.back().starts_with("hold")) command.emplace_back("barrier");
      environment["RANK"] = std::to_string(first);
      ranks.Append(children_.emplace_back(command, environment));
    }
    return ranks;
  }
  Ranks Start(int size, const std::string& script) {
    return Start(std::vector<std::string>(size, script));
  }

  // Whether `symmctl allocations` comes to list that many exports, all in that state.
  bool Lists(size_t count, const char* state = "shared") {
    return Eventually([&] {
      const auto listed = nlohmann::json::parse(daemon().Ctl({"allocations", "--json"}).output);
      return listed["exports"].size() == count &&
             std::ranges::all_of(listed["exports"],
                                 [&](const auto& each) { return each["state"] == state; });
    });
  }

  std::unique_ptr<SimulatedNode> node_;

 private:
  std::unique_ptr<Daemon> real_;
  std::list<Child> children_;
  bool one_gpu_ = false;
};

class SimulatedSharing : public MemorySharing {};

INSTANTIATE_TEST_SUITE_P(On, MemorySharing, ::testing::Bool(),
                         [](const auto& on) { return on.param ? "Gpu" : "Simulated"; });
INSTANTIATE_TEST_SUITE_P(On, SimulatedSharing, ::testing::Values(false),
                         [](const auto&) { return "Simulated"; });

TEST_P(MemorySharing, AGraphsMemoryIsSharedUntilItsLastGraphIsDestroyed) {
  const Ranks ranks =
      Start(3,
            "join malloc=2 sum unshared capture replay direct replay capture id=1 "
            "destroy-graph replay direct hold=0 destroy-graph staged hold=1 sum free");
  ranks.Held(0);
  EXPECT_TRUE(Lists(3));
  EXPECT_THAT(daemon().Ctl({"allocations"}).output,
              ::testing::ContainsRegex("1 of rank 2 +tp0 +export +legacy_ipc .* 2 MiB +shared"));
  ranks.Resume();
  ranks.Held(1);
  EXPECT_TRUE(Lists(0));
  AllowFreeingOpenMemory();
  ranks.Resume();
  ranks.Finish();
}

// The simulated driver refuses to free memory that a peer has open.
TEST_P(MemorySharing, DeclaredMemoryMayBeFreedAndResizedOnAllRanks) {
  Start(3,
        "join malloc=2 declare sum direct sum withdraw staged free "
        "malloc=2 declare sum id=2 direct sum withdraw free "
        "malloc=6 declare sum id=3 direct sum withdraw sum unshared free")
      .Finish();
}

TEST_P(MemorySharing, DeclaredMemoryMayBeFreedAndResizedOnOneRank) {
  const std::string start = "join malloc=2 declare sum direct sum ";
  Start({start + "withdraw free malloc=2 declare sum direct sum withdraw free malloc=4 sum",
         start + "meet sum meet sum meet sum id=1 filled"})
      .Finish();
}

TEST_P(MemorySharing, MemoryIsSharedUntilItsLastDeclarationIsWithdrawn) {
  Start(2, "join malloc=2 declare declare sum direct withdraw sum id=1 withdraw staged free")
      .Finish();
}

TEST_P(MemorySharing, AGraphGoesStagedOnceItsMemoryIsWithdrawn) {
  const std::string start = "join malloc=2 declare capture direct replay ";
  Start({start + "withdraw staged replay", start + "meet replay"}).Finish();
}

TEST_P(MemorySharing, AnUnorderedGraphKeepsItsMemorySharedUntilItIsDestroyed) {
  Start(2, absl::StrFormat("join=%d malloc=2 declare capture direct replay withdraw replay direct "
                           "barrier destroy-graph staged",
                           SYMM_GROUP_UNORDERED_REPLAYS))
      .Finish();
}

TEST_P(MemorySharing, MemoryFreedWithoutAWordIsNotTakenForItsSuccessor) {
  AllowFreeingOpenMemory();
  const std::string start = "join malloc=2 declare sum direct sum ";
  Start({start + "free malloc=2 declare sum id=2 direct sum", start + "sum meet sum"}).Finish();
}

TEST_P(MemorySharing, MemoryFreedUnderALiveGraphIsReturned) {
  AllowFreeingOpenMemory();
  UseOneGpu();
  Start(2, "join barrier mark barrier malloc=1024 capture direct replay free staged returned")
      .Finish();
}

TEST_P(MemorySharing, RanksMayUseDifferentAllocators) {
  const Ranks ranks = Start({"join malloc=2 declare sum capture replay hold replay staged",
                             "join vmm declare sum unshared capture unshared replay hold replay",
                             "join pool declare sum unshared capture unshared replay hold replay"});
  ranks.Held();
  EXPECT_TRUE(Lists(1, "offered"));
  ranks.Resume();
  ranks.Finish();
}

TEST_P(MemorySharing, AWithdrawalDoesNotWaitLongForAPeerThatWaitsInACall) {
  AllowFreeingOpenMemory();
  UseOneGpu();
  const std::string start = "join barrier mark barrier malloc=1024 declare sum direct barrier ";
  const std::string end = " returned";
  const Ranks ranks = Start({start + "hold withdraw-in-haste free malloc=2 sum" + end,
                             start + "launch hold verify withdraw-in-haste free" + end});
  ranks.Held();
  ranks.Resume();
  ranks.Finish();
}

// Unmapping under rank 1's first kernel would hold up its second launch, which rank 0 waits for.
TEST_P(MemorySharing, ARankThatHasMemoryToUnmapCanStillLaunch) {
  const std::string start = "join malloc=2 declare sum direct ";
  Start({start + "meet withdraw-in-haste meet meet sum barrier",
         start + "launch meet meet launch-barrier meet verify"})
      .Finish();
}

// Rank 0's withdrawal returns only once rank 1 has unmapped.
TEST_P(MemorySharing, UnmappingLeavesACaptureIntact) {
  const std::string start = "join malloc=2 declare sum direct ";
  Start({start + "meet withdraw meet sum sum",
         start + "begin-capture meet meet meet end-capture replay replay"})
      .Finish();
}

TEST_P(MemorySharing, GroupsShareOneAllocation) {
  Start(2, "join join malloc=2 declare sum direct sum withdraw staged free").Finish();
}

TEST_P(MemorySharing, RanksOfOneProcessShareMemory) {
  Start({"join malloc=2 declare sum direct sum capture replay withdraw staged replay free"}, {}, 3)
      .Finish();
}

TEST_P(SimulatedSharing, ProcessesWithSeveralRanksShareMemory) {
  const std::string script = "join malloc=2 declare sum direct sum withdraw free";
  Start({script, script}, {}, 2).Finish();
}

TEST_P(MemorySharing, LeavingOrAbortingReleasesEverything) {
  AllowFreeingOpenMemory();
  UseOneGpu();
  for (const char* how : {"leave", "abort"}) {
    const std::string start = "join barrier mark barrier malloc=1024 capture direct replay ";
    const Ranks ranks =
        Start({absl::StrFormat("%shold=0 %s hold=1 free returned hold=2", start, how),
               start + "hold=0 staged hold=1 free returned hold=2"});
    ranks.Held(0);
    ranks.Resume();
    ranks.Held(1);
    EXPECT_TRUE(Lists(0));
    ranks.Resume();
    ranks.Held(2);
    ranks.Resume();
    ranks.Finish();
  }
}

TEST_P(MemorySharing, SurvivorsUnmapADeadPeersMemoryAndShareAgain) {
  UseOneGpu();
  const std::string survivor =
      "join malloc=2 declare mark barrier sum direct sum hold staged returned shrink sum filled "
      "sum";
  const Ranks ranks =
      Start({survivor, survivor, "join barrier malloc=1024 declare sum direct sum hold"});
  ranks.Held();
  ranks[2].Signal(SIGKILL);
  for (const int rank : {0, 1}) ranks[rank].Signal(SIGUSR1);
  ranks.Finish(2);
}

TEST_P(MemorySharing, SharingOutlastsTheDaemon) {
  const Ranks ranks = Start(2,
                            "join malloc=2 declare sum direct hold=0 sum direct hold=1 "
                            "withdraw free malloc=4 declare sum direct sum");
  ranks.Held(0);
  daemon().Stop(SIGKILL);
  ranks.Resume();
  ranks.Held(1);
  daemon().Start();
  EXPECT_TRUE(Lists(2));
  ranks.Resume();
  ranks.Finish();
}

TEST_P(MemorySharing, ABufferOfSymmsIsSharedWhileItIsDeclared) {
  UseOneGpu();
  const Ranks ranks =
      Start(2,
            "join meet mark meet buffer=1024 capture unshared declare sum direct sum hold "
            "withdraw staged free-buffer buffer=4 declare sum direct sum returned "
            "meet free-buffer staged");
  ranks.Held();
  daemon().Stop(SIGKILL);
  daemon().Start();
  EXPECT_TRUE(Lists(2));
  ranks.Resume();
  ranks.Finish();
}

TEST_P(MemorySharing, BuffersAndMallocMemoryMayMeetAlsoWithinAProcess) {
  const std::string script = " declare sum direct sum withdraw staged";
  Start({"join buffer=2" + script, "join malloc=2" + script}).Finish();
  Start({"join buffer=2" + script}, {}, 2).Finish();
}

TEST_P(SimulatedSharing, ABufferIsSharedByFabricHandleIfThoseAreForced) {
  node_->state().imex_channel.fill(1);
  const std::string script = "join buffer=2 declare sum direct sum withdraw staged";
  Start({script, script}, {{"SYMM_HANDLES", "fabric"}}).Finish();
}

TEST_P(MemorySharing, ItCanBeTurnedOff) {
  const std::string script = " malloc=2 declare sum unshared capture unshared replay";
  Start(2, absl::StrFormat("join=%d%s", SYMM_GROUP_NO_MEMORY_SHARING, script)).Finish();
  Start({"join" + script, "join" + script}, {{"SYMM_SHARE_MEMORY", "0"}}).Finish();
  Child& refused = Start({"join"}, {{"SYMM_SHARE_MEMORY", "no"}})[0];
  EXPECT_EQ(refused.Wait(), 1);
  EXPECT_THAT(refused.errors(), HasSubstr("SYMM_SHARE_MEMORY is \"no\": use 0 or 1"));
}

TEST_P(SimulatedSharing, APeerThatCannotMapIsAskedOnce) {
  const simulated::Fault& fault = node_->Fail("cuIpcOpenMemHandle", 1, CUDA_ERROR_TOO_MANY_PEERS);
  const std::string start = "join malloc=2 declare sum hold=0 malloc=2 declare sum ";
  const Ranks ranks = Start({start + "hold=1 sum staged", start + "filled hold=1 sum"});
  ranks.Held(0);
  EXPECT_TRUE(Eventually([&] { return fault.matches == 1; }));
  ranks.Resume();
  ranks.Held(1);
  EXPECT_TRUE(Eventually([&] { return fault.matches == 2; }));
  ranks.Resume();
  ranks.Finish();
  EXPECT_EQ(fault.matches, 2);
}

TEST_P(SimulatedSharing, LaunchesDoNotWaitForTheDriverOrTheDaemon) {
  const simulated::Fault& fault = node_->Stall("cuIpcOpenMemHandle", 1);
  const Ranks ranks = Start(2,
                            "join malloc=2 declare sum hold=0 sum capture replay malloc=2 declare "
                            "sum hold=1 direct sum");
  ranks.Held(0);
  EXPECT_TRUE(Eventually([&] { return fault.matches == 1; }));
  daemon().process().Signal(SIGSTOP);
  ranks.Resume();
  ranks.Held(1);
  daemon().process().Signal(SIGCONT);
  node_->Heal();
  ranks.Resume();
  ranks.Finish();
}

TEST_P(SimulatedSharing, EagerSharingEndsWhileMemoryIsShort) {
  Start(2,
        "join malloc=64 declare sum direct barrier fill-gpu=32 staged sum staged "
        "empty-gpu sum direct sum")
      .Finish();
}

TEST_P(SimulatedSharing, DeclaredMemoryThatAGraphUsesStaysSharedWhileMemoryIsShort) {
  Start(2,
        "join malloc=64 declare barrier fill-gpu=32 capture direct replay direct "
        "empty-gpu withdraw staged replay")
      .Finish();
}

TEST_P(SimulatedSharing, CallsAreStagedOnceTheQuotaIsUsedUp) {
  node_ = std::make_unique<SimulatedNode>(std::vector<std::string>{"--max-windows", "10"});
  const std::string more = "malloc=2 declare sum ";
  const Ranks ranks = Start(2, "join " + more + "direct " + more + "hold=0 sum");
  ranks.Held(0);
  EXPECT_TRUE(Lists(0));
  ranks.Resume();
  ranks.Finish();
}

TEST(GapBackoff, HoldsLaunchesForASecondAndEverMoreRarely) {
  client::GapBackoff backoff;
  std::vector<int> held_at;
  for (int second = 0; second < 100; ++second) {
    const auto patience = backoff.Patience(
        std::chrono::steady_clock::time_point(std::chrono::seconds(1000 + second)));
    if (patience.count() == 0) continue;
    EXPECT_EQ(patience.count(), 1000);
    held_at.push_back(second);
  }
  EXPECT_THAT(held_at, ::testing::ElementsAre(4, 12, 28, 60));
}

TEST(Declarations, OnlyWhatIsDeclaredCanBeWithdrawn) {
  const char memory[8] = {};
  EXPECT_THAT(Said(symm_memory_declare(nullptr, 8)), Refused("is NULL"));
  EXPECT_THAT(Said(symm_memory_declare(memory, UINT64_MAX)), Refused("out of range"));
  {
    const Declaration declared(memory, 8);
    EXPECT_THAT(Said(symm_memory_withdraw(memory, 4, 0)), Refused("are not declared"));
    EXPECT_THAT(Said(symm_memory_withdraw(memory, 8, UINT64_MAX)), Refused("timeout"));
  }
  EXPECT_THAT(Said(symm_memory_withdraw(memory, 8, 0)), Refused("are not declared"));
}

}  // namespace
}  // namespace symm::test

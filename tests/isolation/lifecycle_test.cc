// Jobs that come and go, end badly, or run in containers.

#include <csignal>
#include <list>

#include "tests/client/fixture.h"
#include "tests/node/fixture.h"

namespace symm::test {
namespace {

Environment AsRank(Environment environment, int rank) {
  environment.insert({{"RANK", std::to_string(rank)}, {"WORLD_SIZE", "2"}, {"SYMM_GROUP", "tp"}});
  return environment;
}

class Lifecycle : public HostTest {};

TEST_F(Lifecycle, AThousandGroupsSomeEndedBySigkillLeaveNothingBehind) {
  const pid_t daemon = daemon_.process().pid();
  const auto cycle = [&](bool kill) {
    const Client client(daemon_.dir());
    if (!kill) {
      const std::vector<Group> groups = JoinAll(client, Options(2));
      ShareAll(client, groups, 4096);
      return;
    }
    Child peer({Program("member_program"), "-1", "join", "hold"}, AsRank(daemon_.environment(), 1));
    const Group group = client.Join(Options(2));
    auto sharing = InBackground([&] { group.Allocate(4096); });
    peer.Signal(SIGKILL);
    EXPECT_THAT(sharing.get(), IsError(SYMM_ERROR_PEER_GONE, "rank 1"));
  };
  const auto census = [&] {
    return std::vector{CountDescriptors(getpid()), CountMappings(getpid(), "memfd:symm"),
                       CountDescriptors(daemon), CountMappings(daemon, "memfd:symm")};
  };
  const Group held = client_.Join({.name = "held", .device = kHost});  // Both sockets are accepted.
  const std::vector<size_t> before = census();
  for (int i = 0; i < 1000; ++i) cycle(i % 40 == 0);
  EXPECT_TRUE(Eventually([&] { return std::ranges::equal(census(), before, std::less_equal()); }))
      << ::testing::PrintToString(census()) << " against " << ::testing::PrintToString(before);
  const auto status = nlohmann::json::parse(daemon_.Ctl({"status", "--json"}).output);
  EXPECT_EQ(status["groups"], 1);
  EXPECT_EQ(status["descriptors"], 0);
}

TEST(MulticastLifecycle, AThousandObjectsSomeEndedBySigkillAreAllReturned) {
  SimulatedNode node;
  Steps steps = {"join"};
  for (int i = 0; i < 98; ++i) steps.insert(steps.end(), {"window=2", "release"});
  steps.insert(steps.end(), {"window=2", "hold"});
  for (int i = 0; i < 10; ++i) {
    const Job job(node, 2, steps);
    EXPECT_THAT(job.Held(), Each(Not(HasSubstr("unicast"))));
    const int victim = i % 2 == 0 ? 1 : -1;
    job[1].Signal(victim == 1 ? SIGKILL : SIGUSR1);
    job[0].Signal(SIGUSR1);
    job.Finish(victim);
    ASSERT_TRUE(Settles(node, 0));
  }
}

TEST_F(Lifecycle, RanksWorkAsPidOneOfSeparateNamespacesWithAFullDevShm) {
  const auto contained = [](const std::string& command) -> std::vector<std::string> {
    return {"env",
            "unshare",
            "--map-root-user",
            "--pid",
            "--ipc",
            "--mount-proc",
            "--kill-child",
            "sh",
            "-c",
            "mount -t tmpfs -o size=4k,nr_inodes=2 none /dev/shm && "
            "head -c 4096 /dev/zero >/dev/shm/filler && echo pid $$ && exec " +
                command,
            Program("rank_program")};
  };
  if (const Outcome trial = RunToEnd(contained("true")); trial.exit_code != 0) {
    GTEST_SKIP() << "no namespaces can be made here: " << trial.errors;
  }
  std::list<Child> ranks;
  for (const int rank : {0, 1}) {
    ranks.emplace_back(contained("\"$0\" -1 cases 5"), AsRank(daemon_.environment(), rank));
  }
  for (Child& rank : ranks) {
    EXPECT_EQ(rank.Wait(), 0) << rank.errors();
    EXPECT_EQ(rank.output(), "pid 1\n");
  }

  const Child victim(contained("\"$0\" -1 hold"), AsRank(daemon_.environment(), 1));
  const Child survivor(contained("\"$0\" -1 spin 64"), AsRank(daemon_.environment(), 0));
  ASSERT_TRUE(victim.Prints("holding"));
  victim.Signal(SIGKILL);
  EXPECT_TRUE(survivor.Prints("rank 1 died")) << survivor.output();
}

class GpuLifecycle : public HostTest {};

TEST_F(GpuLifecycle, ADeviceAssertionIsTheErrorReportedAndTeardownDoesNotAbort) {
  SYMM_REQUIRE_GPU();
  const Outcome outcome = RunToEnd({Program("asserting_program")}, daemon_.environment());
  EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
  for (const std::string step : {"synchronize", "allocate"}) {
    EXPECT_THAT(outcome.output,
                ::testing::ContainsRegex(step + ": SYMM_ERROR_[^\n]*CUDA_ERROR_ASSERT"));
  }
  EXPECT_THAT(outcome.output, HasSubstr("torn down"));
  EXPECT_TRUE(
      Eventually([&] { return CountMappings(daemon_.process().pid(), "memfd:symm") == 0; }));
}

}  // namespace
}  // namespace symm::test

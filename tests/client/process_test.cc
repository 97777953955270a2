// Ranks as separate processes.

#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <list>

#include "tests/client/fixture.h"

namespace symm::test {
namespace {

Environment AsRank(Environment environment, int rank, int size) {
  environment.insert(
      {{"RANK", std::to_string(rank)}, {"WORLD_SIZE", std::to_string(size)}, {"SYMM_GROUP", "tp"}});
  return environment;
}

class Processes : public DeviceTest {
 protected:
  Child& Start(int rank, int size, const std::string& scenario, int number = 0) {
    return children_.emplace_back(std::vector{Program("rank_program"), std::to_string(device()),
                                              scenario, std::to_string(number)},
                                  AsRank(daemon_.environment(), rank, size));
  }

  void ExpectSuccess(int size, const std::string& scenario, int number = 0) {
    children_.clear();
    for (int rank = 0; rank < size; ++rank) Start(rank, size, scenario, number);
    for (Child& child : children_) EXPECT_EQ(child.Wait(), 0) << child.errors();
  }

  std::list<Child> children_;
};
SYMM_ON_BOTH_BACKENDS(Processes);

TEST_P(Processes, MatchTheReferenceEagerlyAndFromGraphs) {
  for (const char* ranks : {"2", "3", "4", "8"}) {
    std::vector<std::string> command = {"run",
                                        "-n",
                                        ranks,
                                        "--",
                                        Program("rank_program"),
                                        std::to_string(device()),
                                        "cases",
                                        on_gpu() ? "120" : "40"};
    if (on_gpu()) command.insert(command.begin() + 1, "--mps");
    const Outcome outcome = daemon_.Ctl(command);
    EXPECT_EQ(outcome.exit_code, 0) << ranks << " ranks: " << outcome.errors;
  }
}

// These run without MPS, under which killing a busy client is undefined.
TEST_P(Processes, SurvivorsOfAKillNameTheDeadRankAndGoOn) {
  for (const int bytes : {1 << 10, 2 << 20}) {
    children_.clear();
    const std::array ranks = {&Start(0, 3, "spin", bytes), &Start(1, 3, "spin", bytes),
                              &Start(2, 3, "spin", bytes)};
    for (const Child* rank : ranks) ASSERT_TRUE(rank->Prints("spinning")) << rank->errors();
    ranks[1]->Signal(SIGKILL);
    for (Child* survivor : {ranks[0], ranks[2]}) {
      EXPECT_EQ(survivor->Wait(), 0) << survivor->errors();
      EXPECT_THAT(survivor->output(), HasSubstr("SYMM_ERROR_PEER_GONE: group \"tp\": rank 1 died"));
      EXPECT_THAT(survivor->output(), HasSubstr("summed among the survivors"));
    }
  }
  ExpectSuccess(3, "cases", 3);
}

TEST_P(Processes, MayExitWithoutCleaningUp) {
  ExpectSuccess(3, "exit-untidily");
  EXPECT_TRUE(
      Eventually([&] { return CountMappings(daemon_.process().pid(), "memfd:symm") == 0; }));
}

TEST_P(Processes, ADeathDuringSetUpIsTold) {
  Child& victim = Start(1, 3, "hold");
  PendingGroup joining = client_.StartJoin(Options(3));
  ASSERT_TRUE(Eventually(
      [&] { return daemon_.Ctl({"groups"}).output.find("joining 0, 1") != std::string::npos; }));
  victim.Signal(SIGKILL);
  EXPECT_THAT(
      Said([&] { joining.Finish(); }),
      IsError(SYMM_ERROR_PEER_GONE, "rank 1 (pid " + std::to_string(victim.pid()) + ") died"));

  const Child& second = Start(1, 2, "hold");
  const Group group = client_.Join(Options(2));
  second.Signal(SIGKILL);
  EXPECT_THAT(Said([&] {
                group.Allocate(Case::Room(2 << 20), "input"),
                    group.Allocate(Case::Room(2 << 20), "output"), group.Allocate(1);
              }),
              IsError(SYMM_ERROR_PEER_GONE, "rank 1 (pid"));
}

TEST_P(Processes, AForkedChildNeitherHidesADeathNorDisturbsItsParent) {
  ExpectSuccess(2, "fork-and-go-on");
  Child& parent = Start(0, 2, "fork-and-hold");
  Child& peer = Start(1, 2, "spin", 64);
  ASSERT_TRUE(parent.Prints("holding") && parent.Prints("SYMM_ERROR_UNSUPPORTED"))
      << parent.errors();
  const pid_t child = std::stoi(parent.output().substr(parent.output().find("child ") + 6));
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/" + std::to_string(child) + "/fd")) {
    const std::string target = std::filesystem::read_symlink(entry);
    EXPECT_THAT(target, Not(HasSubstr("memfd:symm")));
    if (!on_gpu()) {  // The driver has sockets of its own.
      EXPECT_THAT(target, Not(HasSubstr("socket:")));
    }
  }
  parent.Signal(SIGKILL);
  EXPECT_TRUE(peer.Prints("rank 0 died")) << peer.output();
  kill(child, SIGKILL);
}

class GpuProcesses : public ::testing::Test, protected WithDaemon {};

TEST_F(GpuProcesses, TheTrapPolicyFaultsTheStreamAndStillSaysWhy) {
  SYMM_REQUIRE_GPU();
  const std::vector<std::string> command = {Program("rank_program"), "0", "trap"};
  const Child absent(command, AsRank(daemon_.environment(), 1, 2));
  const Outcome outcome = RunToEnd(command, AsRank(daemon_.environment(), 0, 2));
  EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
  EXPECT_THAT(outcome.output, HasSubstr("stream: SYMM_ERROR_SYSTEM"));
  EXPECT_THAT(outcome.output, HasSubstr("group: SYMM_ERROR_TIMEOUT: group \"tp\": rank 1 is late"));
}

TEST_F(GpuProcesses, RanksOnDifferentBackEndsAreAllTold) {
  SYMM_REQUIRE_GPU();
  PendingGroup on_host = client_.StartJoin({"tp", 1, 2, kHost});
  EXPECT_THAT(Said([&] { client_.Join({"tp", 0, 2, 0}); }),
              IsError(SYMM_ERROR_MISMATCH, "back end"));
  EXPECT_THAT(Said([&] { on_host.Finish(); }), IsError(SYMM_ERROR_MISMATCH, "\"cuda\""));
}

class PrivateDaemon : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::filesystem::exists("/run/symm")) GTEST_SKIP() << "a system daemon would come first";
    std::filesystem::create_directory(tmp_);
  }

  Outcome Ctl(std::vector<std::string> arguments, Environment environment = {}) const {
    arguments.insert(arguments.begin(), Program("symmctl"));
    environment["TMPDIR"] = tmp_;
    return RunToEnd(std::move(arguments), std::move(environment));
  }
  Outcome RunJob(const char* ranks, Environment environment = {}) const {
    return Ctl({"run", "-n", ranks, "--", Program("rank_program"), "-1", "cases", "2"},
               std::move(environment));
  }

  TempDir root_;
  // Too long for a socket's address.
  const std::string tmp_ = root_.path() + "/" + std::string(200, 'd');
  const std::string dir_ = tmp_ + "/symm-" + std::to_string(geteuid());
};

TEST_F(PrivateDaemon, StartsOnceWhenEightRanksRaceAndAgainAfterAKill) {
  EXPECT_THAT(Ctl({"status"}).errors, HasSubstr("no symmd is serving")) << "looking starts none";
  for (const int signal : {SIGKILL, SIGTERM}) {
    const Outcome outcome = RunJob("8");
    ASSERT_EQ(outcome.exit_code, 0) << outcome.errors;
    const std::string status = Ctl({"status"}).output;
    kill(std::stoi(status.substr(status.find("\npid") + 4)), signal);
    ASSERT_TRUE(Eventually([&] { return Ctl({"status"}).exit_code != 0; }));
  }
  const std::string log = ReadFile(dir_ + "/symmd.log");
  size_t starts = 0;
  for (size_t at = 0; (at = log.find("is serving", at)) != std::string::npos; ++at) ++starts;
  EXPECT_EQ(starts, 2U) << log;
}

TEST_F(PrivateDaemon, IsNotUsedInADirectoryThatOthersCanEnter) {
  mkdir(dir_.c_str(), 0700);
  chmod(dir_.c_str(), 0777);
  EXPECT_THAT(RunJob("1").errors, HasSubstr("is not a directory that only uid"));
}

TEST_F(PrivateDaemon, ThatCannotStartGivesTheReason) {
  EXPECT_THAT(RunJob("1", {{"SYMM_DAEMON", tmp_ + "/absent"}}).errors, HasSubstr("No such file"));
  EXPECT_THAT(RunJob("1", {{"SYMM_DAEMON", "false"}}).errors, HasSubstr("exited with status 1"));
}

TEST_F(PrivateDaemon, IsNotStartedWhenADirectoryIsNamed) {
  const Outcome outcome = RunJob("2", {{"SYMM_RUNTIME_DIR", root_.path()}});
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("no symmd is serving \"" + root_.path()));
  EXPECT_FALSE(std::filesystem::exists(dir_));
}

}  // namespace
}  // namespace symm::test

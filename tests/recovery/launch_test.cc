// Telling launches apart, from their launchers' variables to the groups that form.

#include "platform/launch.h"

#include <filesystem>

#include "tests/recovery/job.h"

namespace symm::test {
namespace {

Environment With(Environment environment, const Environment& changes) {
  for (const auto& [name, value] : changes) environment[name] = value;
  return environment;
}

template <typename Read>
auto Under(const Environment& environment, Read read) {
  std::list<ScopedVariable> variables;
  for (const auto& [name, value] : environment) variables.emplace_back(name.c_str(), value.c_str());
  return read();
}

std::string LaunchUnder(const Environment& environment) {
  return Under(environment, IdentifyLaunch).name;
}

Environment RunUnder(const Environment& outer) {
  return With(outer, {{"SYMM_LAUNCH", Under(outer, [] { return NewLaunch(2); })}});
}

Environment SlurmStep(const char* step) { return {{"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", step}}; }

Environment Torchrun(const char* agents, const char* port = "29500") {
  return {{"TORCHELASTIC_RUN_ID", "none"},
          {"MASTER_ADDR", "localhost"},
          {"MASTER_PORT", port},
          {"GROUP_WORLD_SIZE", agents},
          {"TORCHELASTIC_RESTART_COUNT", "0"},
          {"TORCHELASTIC_ERROR_FILE", "/tmp/one/attempt_0/0/error.json"}};
}

TEST(LaunchIdentity, DiffersBetweenLaunchesAndAttempts) {
  const std::vector<Environment> launches = {
      {},
      RunUnder({}),
      RunUnder({}),
      SlurmStep("0"),
      SlurmStep("1"),
      With(SlurmStep("0"), {{"SLURM_RESTART_COUNT", "1"}}),
      RunUnder(SlurmStep("0")),
      With(SlurmStep("0"), {{"OMPI_COMM_WORLD_SIZE", "2"}, {"PMIX_NAMESPACE", "a@1"}}),
      With(SlurmStep("0"), {{"OMPI_COMM_WORLD_SIZE", "2"}, {"PMIX_NAMESPACE", "b@1"}}),
      Torchrun("1"),
      With(Torchrun("1"), {{"TORCHELASTIC_RESTART_COUNT", "1"}}),
      With(Torchrun("1"), {{"TORCHELASTIC_ERROR_FILE", "/tmp/two/attempt_0/0/error.json"}}),
      Torchrun("2"),
      Torchrun("2", "29501"),
      RunUnder(Torchrun("2"))};
  std::set<std::string> names;
  for (const Environment& launch : launches) names.insert(LaunchUnder(launch));
  EXPECT_EQ(names.size(), launches.size());
  EXPECT_EQ(LaunchUnder({{"SLURM_JOB_ID", "7"}, {"PMI_SIZE", "2"}}), "") << "a batch script";
}

TEST(LaunchIdentity, IsTheSameForEveryRankOfATorchrunJobWhateverStartedItsAgents) {
  EXPECT_EQ(LaunchUnder(With(Torchrun("1"),
                             {{"TORCHELASTIC_ERROR_FILE", "/tmp/one/attempt_0/1/error.json"}})),
            LaunchUnder(Torchrun("1")));
  const Environment other_agent = With(Torchrun("2"), {{"TORCHELASTIC_RESTART_COUNT", "1"},
                                                       {"TORCHELASTIC_ERROR_FILE", "/tmp/two"}});
  for (const Environment& outer : {RunUnder({}), SlurmStep("0"), RunUnder(SlurmStep("1"))})
    EXPECT_EQ(LaunchUnder(With(outer, other_agent)), LaunchUnder(Torchrun("2")));
}

class LaunchedJobs : public JobTest {
 protected:
  // `script` has the member's command as "$@".
  Child& Run(const char* ranks, const std::string& script, const std::vector<std::string>& steps,
             const Environment& environment = {}) {
    std::vector<std::string> command = {Program("symmctl"),
                                        "run",
                                        "-n",
                                        ranks,
                                        "--group",
                                        "tp",
                                        "--",
                                        "sh",
                                        "-c",
                                        script,
                                        "sh",
                                        Program("member_program"),
                                        "-1"};
    command.insert(command.end(), steps.begin(), steps.end());
    return children_.emplace_back(command, With(daemon_.environment(), environment));
  }

  void TearDown() override {
    for (Child& child : children_) {
      child.Signal(SIGTERM);
      child.Wait();
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Host, LaunchedJobs, ::testing::Values(kHost));

TEST_P(LaunchedJobs, NeverPairUpUnlessTheyShareAKeyOrAskTo) {
  const auto only = [](const std::string& rank) {
    return "[ $RANK != " + rank + " ] || exec \"$@\"";
  };
  const std::array stranded = {&Run("2", only("0"), {"join"}), &Run("2", only("1"), {"join"})};
  EXPECT_TRUE(Shows({"groups", "tp"}, "of launch symmctl-.*forming.*of launch symmctl-.*forming"));
  Child& whole = Run("2", "exec \"$@\"", {"join", "window"});
  EXPECT_EQ(whole.Wait(), 0);
  EXPECT_THAT(whole.output(), Not(HasSubstr("SYMM_ERROR")));
  for (const Child* job : stranded) EXPECT_EQ(job->output(), "");

  const std::string across = "join=" + std::to_string(SYMM_GROUP_ACROSS_LAUNCHES);
  for (const auto& [step, key] :
       {std::pair<std::string, std::string>("join", "key"), {across, ""}}) {
    const Environment keyed = {{"SYMM_JOB_KEY", key}};
    for (const Child* half :
         {&Run("2", only("0"), {step}, keyed), &Run("2", only("1"), {step}, keyed)})
      EXPECT_TRUE(Prints(*half, ": unicast"));
  }
}

TEST_P(LaunchedJobs, ReplacementsAndRetainedBuffersPassBetweenThem) {
  const Child& job =
      Run("2", R"([ $RANK = 0 ] && exec "$@" sum=1 replace window; exec "$@")", {"join"});
  ASSERT_TRUE(Shows({"groups", "tp"}, "rank 1 has not reached the join"));
  daemon_.Stop(SIGKILL);
  daemon_.Start();
  const Child& replacement = Run("1", R"(RANK=1 WORLD_SIZE=2 exec "$@")", {"join", "window"});
  EXPECT_TRUE(Prints(replacement, "window: unicast"));
  EXPECT_TRUE(Prints(job, "generation 2, from 0 -1\nwindow: unicast"));

  EXPECT_EQ(Run("1", R"(exec "$@")", {"retain=1"}).Wait(), 0);
  EXPECT_TRUE(Prints(Run("1", R"(exec "$@")", {"retain=1"}), "restored"));
}

TEST(LaunchIdentity, OfMpichIsItsProxy) {
  const Daemon daemon;
  const TempDir dir;
  const std::string proxy = dir.path() + "/hydra_pmi_proxy";
  std::filesystem::create_symlink("/bin/sh", proxy);
  Child job({proxy, "-c", "sh -c '\"$0\" -1 join; true' \"$0\"; true", Program("member_program")},
            With(daemon.environment(),
                 {{"PMI_SIZE", "2"}, {"RANK", "0"}, {"WORLD_SIZE", "2"}, {"SYMM_GROUP", "tp"}}));
  EXPECT_TRUE(Eventually([&] {
    return daemon.Ctl({"groups", "tp"})
               .output.find("mpi-proxy-" + std::to_string(job.pid()) + ":") != std::string::npos;
  }));
  daemon.Ctl({"abort", "--", "tp"});
  EXPECT_EQ(job.Wait(), 0);
  EXPECT_THAT(job.output(), HasSubstr("aborted with symmctl"));
}

}  // namespace
}  // namespace symm::test

// `symmctl groups NAME` and `symmctl watch`, on jobs that are really stuck.

#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "tests/recovery/job.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

class Diagnosis : public JobTest {};
SYMM_ON_BOTH_BACKENDS(Diagnosis);

TEST_P(Diagnosis, NamesARankThatIsStoppedBetweenCalls) {
  for (const int rank : {0, 1, 3}) Start(rank, 4, {"join", "sum=40", "sum=1"});
  const Child& culprit = Start(2, 4, {"join", "sum=40", "hold", "sum=1"});
  ASSERT_TRUE(Prints(culprit, "holding"));
  culprit.Signal(SIGSTOP);
  const std::string pid = std::to_string(culprit.pid());
  EXPECT_TRUE(
      Shows({"groups", "tp"},
            "0 +active .* all_reduce #41 +[0-9.]+ m?s for rank 2\n.*"
            "2 +stopped +" +
                pid +
                " +member_program .* all_reduce #40 +-\n.*"
                "rank 2 has not reached all_reduce #41; ranks 0, 1, 3 have waited [0-9]+ m?s\n"
                "rank 2 \\(pid " +
                pid + "\\) is stopped"));
  EXPECT_TRUE(Shows({"groups"}, "\"tp\": rank 2 has not reached all_reduce #41"));
  const auto listed =
      nlohmann::json::parse(daemon_.Ctl({"groups", "tp", "--json"}).output)["groups"][0];
  EXPECT_EQ(listed["members"][3]["waiting_for"], nlohmann::json::array({2}));
  EXPECT_GE(listed["waited_ms"].get<int>(), 500);
  culprit.Signal(SIGCONT);
  culprit.Signal(SIGUSR1);
  for (Child& rank : children_) EXPECT_TRUE(Prints(rank, "sum=1: ok"));
}

TEST_P(Diagnosis, NamesARankThatIsStoppedAtAnyMoment) {
  const std::array ranks = {&Start(0, 3, {"join", "spin"}), &Start(1, 3, {"join", "spin"}),
                            &Start(2, 3, {"join", "spin"})};
  for (const Child* rank : ranks) ASSERT_TRUE(Prints(*rank, "spinning"));
  for (const int culprit : {1, 0, 2}) {
    ranks[culprit]->Signal(SIGSTOP);
    EXPECT_TRUE(Shows(
        {"groups", "tp"},
        absl::StrFormat("\n\nrank %d has (not reached|begun) all_reduce.*rank %d [^\n]* is stopped",
                        culprit, culprit)));
    ranks[culprit]->Signal(SIGCONT);
    EXPECT_TRUE(Shows({"groups", "tp"}, "no rank is holding the others up"));
  }
}

TEST_P(Diagnosis, ShowsSignalsAndGroupsThatWaitForEachOther) {
  const Client other(daemon_.dir());
  std::vector<Group> groups;  // tp 0, tp 1, dp 0, dp 1.
  for (const char* name : {"tp", "dp"}) {
    PendingGroup joining = other.StartJoin({name, 1, 2, device()});
    groups.push_back(client_.Join({name, 0, 2, device()}));
    groups.push_back(joining.Finish());
  }
  auto allocating = std::async(std::launch::async, [&] { return groups[2].Allocate(64); });
  const Window window = groups[3].Allocate(64);
  const Window unused = allocating.get();
  const std::vector<Stream> streams = StreamsFor(groups);
  groups[0].Barrier(streams[0].get());
  WaitSignal(window, 0, 3, streams[3].get());
  EXPECT_TRUE(Shows({"groups", "tp"},
                    "rank 1 has not reached barrier #1; rank 0 has waited .*rank 1 .* is itself "
                    "waiting in group \"dp\""));
  EXPECT_TRUE(
      Shows({"groups", "dp"}, "rank 1 has waited .* for rank 0 in wait_signal on channel 3"));
  groups[0].SetTimeout(std::chrono::milliseconds(1));
  EXPECT_TRUE(
      Shows({"groups", "tp"}, ": failed,.*rank 0 gave up waiting for rank 1 in barrier #1"));
  EXPECT_THAT(Said([&] { groups[0].Check(); }), IsError(SYMM_ERROR_TIMEOUT, "rank 1 is late"));
  groups[3].Abort();
}

class GpuDiagnosis : public ::testing::Test, protected WithDaemon {};

TEST_F(GpuDiagnosis, NumbersAReplayedCallByTheDevicesCount) {
  SYMM_REQUIRE_GPU();
  const std::vector<Group> groups = JoinAll(client_, {.name = "tp", .size = 2});
  const std::vector<Stream> streams = StreamsFor(groups);
  const Graph first(streams[0].get(), [&] { groups[0].Barrier(streams[0].get()); });
  const Graph second(streams[1].get(), [&] { groups[1].Barrier(streams[1].get()); });
  for (int i = 0; i < 7; ++i) first.Replay(streams[0].get()), second.Replay(streams[1].get());
  first.Replay(streams[0].get());
  std::string output;
  EXPECT_TRUE(Eventually([&] {
    return (output = daemon_.Ctl({"groups", "tp"}).output)
               .find("rank 1 has not reached barrier #8") != std::string::npos;
  })) << output;
  EXPECT_THAT(output, HasSubstr("barrier #7"));
  second.Replay(streams[1].get());
  groups[0].Synchronize(streams[0].get());
  groups[1].Synchronize(streams[1].get());
}

class Watching : public HostTest {};

TEST_F(Watching, StreamsEventsAcrossARestart) {
  Environment impatient = daemon_.environment();
  impatient["SYMM_DAEMON_TIMEOUT"] = "2s";
  const Child text({Program("symmctl"), "watch"}, impatient);
  const Child listed({Program("symmctl"), "watch", "--json"}, daemon_.environment());
  ASSERT_TRUE(Prints(text, "watching"));
  ASSERT_TRUE(Prints(listed, "watching"));
  GroupOptions options = Options(1);
  options.name = "a\"b\\";
  client_.Join(options).Abort();
  EXPECT_TRUE(Prints(text, "formed with size 1"));
  EXPECT_TRUE(Prints(text, "is over: rank 0 aborted the group"));
  ASSERT_TRUE(Prints(listed, "ended"));
  std::vector<std::string> kinds;
  std::istringstream lines(listed.output());
  for (std::string line; std::getline(lines, line);) {
    const auto event = nlohmann::json::parse(line);
    kinds.push_back(event["kind"]);
    EXPECT_EQ(event["name"], kinds.size() == 1 ? "" : options.name);
  }
  EXPECT_THAT(kinds, ::testing::ElementsAre("watching", "formed", "aborted", "ended"));

  daemon_.Stop(SIGKILL);
  ASSERT_TRUE(Prints(text, "waiting for it to come back"));
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  daemon_.Start();
  ASSERT_TRUE(Eventually(
      [&] { return text.output().rfind("watching") > text.output().find("come back"); }));
  client_.Join(Options(1));
  EXPECT_TRUE(Prints(text, "group \"tp\""));
  EXPECT_THAT(daemon_.Ctl({"groups", "dp"}).errors,
              HasSubstr("there is no group \"dp\" under your uid and job key"));
}

}  // namespace
}  // namespace symm::test

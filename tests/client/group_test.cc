#include <csignal>
#include <thread>

#include "tests/client/fixture.h"

namespace symm::test {
namespace {

using std::chrono::milliseconds;

class Groups : public HostTest {
 protected:
  // What each is told. The name must then be free.
  std::vector<std::string> TryJoining(const std::vector<GroupOptions>& ranks) {
    std::vector<std::future<std::string>> joins;
    joins.reserve(ranks.size());
    for (const GroupOptions& options : ranks) {
      joins.push_back(InBackground([&] { client_.Join(options); }));
    }
    std::vector<std::string> said;
    said.reserve(ranks.size());
    for (auto& join : joins) said.push_back(join.get());
    EXPECT_EQ(Team(client_, Options(2), 64).Run({.count = 16}), "");
    return said;
  }
};

TEST_F(Groups, ANameGetsANewGenerationEachTime) {
  for (const uint64_t generation : {1, 2, 3}) {
    const std::vector<Group> groups = JoinAll(client_, Options(1 + static_cast<int>(generation)));
    EXPECT_EQ(groups.back().info().generation, generation);
    EXPECT_EQ(groups.back().rank(), static_cast<int>(generation));
    EXPECT_EQ(groups.back().info().id, groups.front().info().id);
  }
}

TEST_F(Groups, RanksThatDisagreeOnTheSizeAreAllTold) {
  EXPECT_THAT(TryJoining({Options(3, 0), Options(2, 1), Options(3, 2)}),
              ::testing::Each(IsError(SYMM_ERROR_MISMATCH, "rank 1 (pid")));
}

TEST_F(Groups, ADuplicateRankFailsEveryone) {
  EXPECT_THAT(TryJoining({Options(3, 0), Options(3, 1), Options(3, 1)}),
              ::testing::Each(IsError(SYMM_ERROR_RANK_TAKEN, "rank 1 was claimed twice")));
}

TEST_F(Groups, RanksThatNeverArriveAreNamed) {
  GroupOptions impatient = Options(4, 2);
  impatient.timeout = milliseconds(1000);
  EXPECT_THAT(TryJoining({Options(4, 0), impatient}),
              ::testing::Each(IsError(SYMM_ERROR_TIMEOUT, "ranks 1, 3 of 4 did not arrive")));
}

TEST_F(Groups, ALiveGroupTurnsAwayADuplicateAndGoesOn) {
  const Team team(client_, Options(2), 64);
  EXPECT_THAT(Said([&] { client_.Join(Options(2, 1)); }),
              IsError(SYMM_ERROR_RANK_TAKEN, "rank 1 is held by pid"));
  EXPECT_EQ(team.Run({.count = 16}), "");
}

TEST_F(Groups, JobKeysKeepEqualNamesApart) {
  const Client keyed(daemon_.dir(), "job-7");
  const Team ours(client_, Options(2), 64);
  const Team theirs(keyed, Options(3), 64);
  EXPECT_EQ(theirs.groups[0].info().generation, 1U);
  EXPECT_EQ(ours.Run({.count = 16}) + theirs.Run({.count = 16}), "");
}

TEST_F(Groups, TheLowestCapOnBlocksHolds) {
  GroupOptions capped = Options(2, 1);
  capped.max_blocks = 2;
  PendingGroup pending = client_.StartJoin(capped);
  EXPECT_EQ(client_.Join(Options(2, 0)).info().max_blocks, 2U);
  EXPECT_EQ(pending.Finish().info().max_blocks, 2U);
}

TEST_F(Groups, OfSeventyTwoRanksWork) {
  GroupOptions options = Options(SYMM_MAX_RANKS);
  options.max_blocks = 1;
  const Team team(client_, options, 8192);
  EXPECT_EQ(team.Run({.count = 2048}), "");
}

TEST_F(Groups, OutliveTheirClientHandleAndTheDaemon) {
  const ScopedVariable patience("SYMM_DAEMON_TIMEOUT", "1s");
  auto client = std::make_unique<Client>(daemon_.dir());
  Team team(*client, Options(2), 64);
  client.reset();
  auto waiting = InBackground([&] { team.groups[0].Allocate(64); });
  daemon_.Stop(SIGKILL);
  EXPECT_THAT(waiting.get(), IsError(SYMM_ERROR_UNAVAILABLE, "lost the connection to symmd"));
  EXPECT_EQ(team.Run({.count = 16}), "");
  EXPECT_THAT(Said([&] { team.groups[1].Leave(); }), IsError(SYMM_ERROR_UNAVAILABLE, "symmd"));
  EXPECT_THAT(Said([&] { const Client again(daemon_.dir()); }),
              IsError(SYMM_ERROR_UNAVAILABLE, "no symmd is serving"));
}

TEST_F(Groups, AJoinIsAnsweredWhenTheDaemonStopsForGood) {
  const ScopedVariable patience("SYMM_DAEMON_TIMEOUT", "2s");
  const Client client(daemon_.dir());
  auto waiting = InBackground([&] { client.Join(Options(2)); });
  ASSERT_TRUE(Eventually([&] { return daemon_.Ctl({"groups", "tp"}).exit_code == 0; }));
  EXPECT_EQ(daemon_.Stop(SIGTERM), 0);
  EXPECT_THAT(waiting.get(), IsError(SYMM_ERROR_UNAVAILABLE, "it was not back within 2 s"));
}

class GroupFailures : public DeviceTest {};
SYMM_ON_BOTH_BACKENDS(GroupFailures);

TEST_P(GroupFailures, DisagreementShowsBothSidesOnEveryRankAndSticks) {
  const Team team(client_, Options(3), 4096);
  for (int rank = 0; rank < 3; ++rank) {
    Said([&] { team[rank].Launch({.count = rank == 1 ? 64U : 32U}, team.streams[rank].get()); });
  }
  for (int rank = 0; rank < 3; ++rank) {
    const std::string said = Said([&] { team.groups[rank].Synchronize(team.streams[rank].get()); });
    EXPECT_THAT(said, IsError(SYMM_ERROR_MISMATCH, "rank 1 called all_reduce(64 x float32, sum"));
    EXPECT_THAT(said, HasSubstr("called all_reduce(32 x float32, sum"));
    EXPECT_EQ(Said([&] { team.groups[rank].Barrier(nullptr); }), said);
  }
}

TEST_P(GroupFailures, EquallySizedWindowsAreNotPairedSilently) {
  const Team team(client_, Options(2), 4096);
  for (int rank = 0; rank < 2; ++rank) {
    const Window& window = rank == 0 ? team.inputs[0] : team.outputs[1];
    Said([&] {
      AllReduce(window, window, 8, DataType::kFloat16, Reduction::kSum, team.streams[rank].get());
    });
  }
  for (const int rank : {0, 1}) {
    EXPECT_THAT(Verdict(team, rank), ::testing::AllOf(IsError(SYMM_ERROR_MISMATCH, "from window 1"),
                                                      HasSubstr("from window 2")));
  }
}

TEST_P(GroupFailures, ALateRankIsWaitedForUntilTheDeadlineAndThenCalledLate) {
  const Team team(client_, Options(2), 64);
  team.groups[0].Barrier(team.streams[0].get());
  std::this_thread::sleep_for(milliseconds(200));
  team.groups[1].Barrier(team.streams[1].get());
  team.groups[0].Synchronize(team.streams[0].get());

  team.groups[0].Barrier(team.streams[0].get());
  team.groups[0].SetTimeout(milliseconds(50));
  EXPECT_THAT(Said([&] { team.groups[0].Synchronize(team.streams[0].get()); }),
              IsError(SYMM_ERROR_TIMEOUT, "group \"tp\": rank 1 is late for barrier #2"));
  int32_t culprit = -1;
  EXPECT_EQ(symm_group_check(team.groups[0].get(), &culprit), SYMM_ERROR_TIMEOUT);
  EXPECT_EQ(culprit, 1);
}

TEST_P(GroupFailures, ARankThatLeavesEndsTheOthersWaitsAndSetUp) {
  Team team(client_, Options(3), 64);
  team.groups[0].Barrier(team.streams[0].get());
  team.groups[2].Leave();
  EXPECT_THAT(Said([&] { team.groups[0].Synchronize(team.streams[0].get()); }),
              IsError(SYMM_ERROR_PEER_GONE, "rank 2 left the group without finishing barrier #1"));
  EXPECT_THAT(Said([&] { team.groups[1].Allocate(64); }), IsError(SYMM_ERROR_PEER_GONE, "rank 2"));
}

TEST_P(GroupFailures, AnAbortReachesEveryRankAndTheNameWorksAgain) {
  {
    const Team team(client_, Options(3), 64);
    team.groups[0].Barrier(team.streams[0].get());
    team.groups[1].Abort();
    for (int rank = 0; rank < 3; ++rank) {
      EXPECT_THAT(Said([&] { team.groups[rank].Synchronize(team.streams[rank].get()); }),
                  IsError(SYMM_ERROR_ABORTED, "rank 1 aborted the group"));
    }
  }
  EXPECT_EQ(Team(client_, Options(3), 64).Run({.count = 16}), "");
}

}  // namespace
}  // namespace symm::test

// Set-ups that are given up, suspended or cut off, with a real daemon.

#include <sys/resource.h>
#include <sys/socket.h>

#include <filesystem>
#include <thread>

#include "platform/unix_socket.h"
#include "tests/recovery/job.h"
#include "tests/recovery/no_threads.h"

namespace symm::test {
namespace {

class GivingUp : public JobTest {
 protected:
  // Ranks 0 and 1, each with a client of its own.
  std::pair<Group, Group> JoinBoth(const char* name = "tp") const {
    PendingGroup joining = peer_.StartJoin({name, 1, 2, kHost});
    Group mine = client_.Join({name, 0, 2, kHost});
    return {std::move(mine), joining.Finish()};
  }

  void ShareOneWindow(const Group& mine, const Group& theirs) const {
    const Buffer buffer = peer_.Allocate(kHost, 64);
    PendingWindow sharing = theirs.StartRendezvous(buffer);
    mine.Allocate(64);
    sharing.Finish();
  }

  const Client peer_{daemon_.dir()};
};
INSTANTIATE_TEST_SUITE_P(Host, GivingUp, ::testing::Values(kHost));

auto Cancelled() { return IsError(SYMM_ERROR_ABORTED, "the set-up was cancelled: enough"); }

TEST_P(GivingUp, AJoinTellsItsPeersWhyAndMayBeTriedAgain) {
  PendingGroup mine = client_.StartJoin({"tp", 0, 3, kHost});
  PendingGroup theirs = peer_.StartJoin({"tp", 1, 3, kHost});
  ASSERT_TRUE(Shows({"groups"}, "joining 0, 1"));
  EXPECT_FALSE(mine.WaitFor(std::chrono::milliseconds(1)));
  auto finishing = InBackground([&] { mine.Finish(); });
  mine.Cancel("enough");
  EXPECT_THAT(finishing.get(), Cancelled());
  EXPECT_TRUE(theirs.WaitFor(std::chrono::minutes(1)));
  EXPECT_THAT(Said([&] { theirs.Finish(); }), ::testing::AllOf(Cancelled(), HasSubstr("rank 0 (")));
  JoinBoth();
}

// Wherever it lands, every rank ends, and the retry meets the others'.
TEST_P(GivingUp, AtAnyMomentLeavesNothingBehind) {
  for (int delay = 0; delay < 60; ++delay) {
    const std::string name = "tp" + std::to_string(delay);
    {
      const PendingGroup theirs = peer_.StartJoin({name, 1, 2, kHost});
      const PendingGroup mine = client_.StartJoin({name, 0, 2, kHost});
      std::this_thread::sleep_for(std::chrono::microseconds(delay * 100));
    }
    // Each has withdrawn by itself, so the first to ask again may hear of the other's.
    const auto persist = [&](const Client& client, int rank) {
      for (int tries = 0; tries < 2; ++tries) {
        if (Said([&] { client.Join({name, rank, 2, kHost}); }) == "SYMM_OK") return true;
      }
      return false;
    };
    auto theirs = std::async(std::launch::async, persist, std::cref(peer_), 1);
    EXPECT_TRUE(persist(client_, 0));
    EXPECT_TRUE(theirs.get());
  }
  EXPECT_TRUE(Shows({"status"}, "groups +0\n.*descriptors +0\n"));
}

TEST_P(GivingUp, ARendezvousASplitOrARegroupingFailsOnlyThat) {
  const auto [mine, theirs] = JoinBoth();
  const Buffer buffer = client_.Allocate(kHost, 64);
  mine.StartRendezvous(buffer).Cancel("enough");
  EXPECT_THAT(Said([&] { theirs.Allocate(64); }), Cancelled());
  mine.StartSplit(0, 0).Cancel("enough");
  EXPECT_THAT(Said([&] { theirs.Split(0, 0); }), Cancelled());
  ShareOneWindow(mine, theirs);

  mine.StartShrink().Cancel("enough");
  EXPECT_THAT(Said([&] { theirs.Shrink(); }), Cancelled());
  PendingGroup shrinking = mine.StartShrink();
  EXPECT_EQ(theirs.Shrink().size(), 2);
  shrinking.Finish();
}

TEST_P(GivingUp, ForWantOfAThreadIsTold) {
  const auto no_thread = IsError(SYMM_ERROR_OUT_OF_MEMORY, "cannot start a thread");
  const auto without_threads = [](const std::function<void()>& call) {
    const NoThreads none;
    return Said(call);
  };
  PendingGroup waiting = peer_.StartJoin({"tp", 1, 2, kHost});
  ASSERT_TRUE(Shows({"groups"}, "joining 1"));
  EXPECT_THAT(without_threads([&] { client_.StartJoin({"tp", 0, 2, kHost}); }), no_thread);
  EXPECT_THAT(Said([&] { waiting.Finish(); }), no_thread);

  const auto [mine, theirs] = JoinBoth();
  const Buffer buffer = client_.Allocate(kHost, 64);
  EXPECT_THAT(without_threads([&] { mine.StartRendezvous(buffer); }), no_thread);
  EXPECT_THAT(Said([&] { theirs.Allocate(64); }), no_thread);
  ShareOneWindow(mine, theirs);
  EXPECT_THAT(without_threads([&] { const Client another(daemon_.dir()); }), no_thread);
}

TEST_P(GivingUp, UnderALimitOnFilesIsToldAndKillsNobody) {
  PendingGroup waiting = peer_.StartJoin({"tp", 1, 2, kHost});
  const Outcome outcome =
      RunToEnd({"sh", "-c", R"(ulimit -f 1024; exec "$0" -1 join)", Program("member_program")},
               {{"SYMM_RUNTIME_DIR", daemon_.dir()},
                {"RANK", "0"},
                {"WORLD_SIZE", "2"},
                {"SYMM_GROUP", "tp"}});
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.output, HasSubstr("ulimit -f"));
  EXPECT_THAT(Said([&] { waiting.Finish(); }), IsError(SYMM_ERROR_OUT_OF_MEMORY, "ulimit -f"));
}

TEST_P(GivingUp, ForWantOfDescriptorsKillsNobody) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the sanitizers need descriptors of their own";
#endif
  std::string output;
  for (int limit = 5; limit < 40 && output.find("unicast") == std::string::npos; ++limit) {
    const Outcome outcome = RunToEnd({"sh", "-c", R"(ulimit -n "$1"; exec "$0" -1 join)",
                                      Program("member_program"), std::to_string(limit)},
                                     {{"SYMM_RUNTIME_DIR", daemon_.dir()},
                                      {"RANK", "0"},
                                      {"WORLD_SIZE", "1"},
                                      {"SYMM_GROUP", "tp"}});
    output = outcome.output + outcome.errors;
    EXPECT_LE(outcome.exit_code, 1) << limit << ": " << output;
    EXPECT_THAT(output, ::testing::ContainsRegex("open files|unicast")) << limit;
  }
  EXPECT_THAT(output, HasSubstr("unicast"));
}

TEST_P(GivingUp, DoesNotWaitForADaemonThatIsStopped) {
  const ScopedVariable patience("SYMM_DAEMON_TIMEOUT", "1h");
  std::optional<Client> client(daemon_.dir());
  PendingGroup joining = peer_.StartJoin({"tp", 1, 2, kHost});
  std::optional<Group> mine = client->Join({"tp", 0, 2, kHost});
  const Group theirs = joining.Finish();
  std::optional<PendingGroup> another = client->StartJoin({"dp", 0, 2, kHost});
  ASSERT_TRUE(Shows({"groups"}, "joining 0"));

  daemon_.process().Signal(SIGSTOP);
  another.reset();
  mine->Leave();
  mine.reset();
  client.reset();
  daemon_.process().Signal(SIGCONT);
  EXPECT_TRUE(Shows({"groups"}, "RANKS\ntp [^\n]*active 1; left 0\n$"));
}

TEST_P(GivingUp, IsNotForcedOnAJobThatIsSuspendedPastItsTimeout) {
  const Child& early = Start(0, 2, {"join", "timeout=3000", "bare-window"});
  const Group late = peer_.Join({"tp", 1, 2, kHost});
  // The listing is only to know that it waits, so it is stopped as soon as it may have begun to.
  ASSERT_TRUE(Eventually([&] {
    early.Signal(SIGCONT);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    early.Signal(SIGSTOP);
    return daemon_.Ctl({"allocations"}).output.find("pending") != std::string::npos;
  }));
  std::this_thread::sleep_for(std::chrono::milliseconds(3200));
  const Buffer buffer = peer_.Allocate(kHost, 3 << 20);
  PendingWindow sharing = late.StartRendezvous(buffer, "kv");
  early.Signal(SIGCONT);
  sharing.Finish();
  EXPECT_TRUE(Prints(early, "bare-window: unicast"));
}

TEST_P(GivingUp, OnADaemonThatIsStoppedDoesNotPutTheGroupOutOfStepAfterARestart) {
  const ScopedVariable patience("SYMM_DAEMON_TIMEOUT", "3s");
  const Group group = Client(daemon_.dir()).Join({"tp", 0, 1, kHost, std::chrono::seconds(30)});
  group.SetTimeout(std::chrono::milliseconds(1));
  daemon_.process().Signal(SIGSTOP);
  EXPECT_THAT(Said([&] { group.Allocate(64); }), IsError(SYMM_ERROR_TIMEOUT, "did not answer"));
  daemon_.Stop(SIGKILL);
  daemon_.Start();
  group.SetTimeout(std::chrono::seconds(30));
  ASSERT_TRUE(Shows({"groups"}, "active 0"));
  ASSERT_TRUE(Eventually([&] { return Said([&] { group.Allocate(64); }) == "SYMM_OK"; }));
}

TEST_P(GivingUp, IsNotNeededWhenOnlyTheGrpcConnectionIsClosed) {
  const auto [mine, theirs] = JoinBoth();
  for (int round = 0; round < 2; ++round) {
    int closed = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      const int fd = std::stoi(entry.path().filename());
      int type = 0;
      socklen_t size = sizeof(type);
      if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM &&
          PeerCredentials(fd).value_or(ucred{}).pid == daemon_.process().pid()) {
        closed += shutdown(fd, SHUT_RDWR) == 0 ? 1 : 0;
      }
    }
    EXPECT_GE(closed, 2);
    ShareOneWindow(mine, theirs);
  }
}

TEST_P(GivingUp, AGroupKeepsItsUnreleasedWindowsFromReuseAlsoAcrossARestart) {
  auto [mine, theirs] = JoinBoth();
  const Buffer buffer = peer_.Allocate(kHost, 64);
  PendingWindow sharing = theirs.StartRendezvous(buffer, "kv");
  const void* const address = mine.Allocate(64, "kv").data();
  std::optional<Window> kept = sharing.Finish();
  mine.Leave();
  theirs.Leave();
  std::vector<Buffer> later;
  for (const bool restart : {false, true}) {
    if (restart) {
      daemon_.Stop(SIGKILL);
      daemon_.Start();
    }
    EXPECT_TRUE(Shows({"allocations"}, "kv .* releasing"));
    EXPECT_TRUE(Shows({"groups"}, "left 0, 1"));
    EXPECT_NE(later.emplace_back(client_.Allocate(kHost, 64)).data(), address);
  }
  kept.reset();
  EXPECT_TRUE(Shows({"status"}, "groups +0\n"));
}

TEST_P(GivingUp, ARetainedBufferByDyingOrByExecFreesItAtOnce) {
  for (int round = 0; round < 20; ++round) {
    const Child& owner = Start(0, 1, {"retain=1", "hold"});
    ASSERT_TRUE(Prints(owner, "holding"));
    const Client heir(daemon_.dir());
    owner.Signal(SIGKILL);
    EXPECT_EQ(heir.AllocateRetained(kHost, "kv", 1 << 20).info().restored, 1);
  }
  Child& restarting =
      Start(0, 1, {"join", "retain=1", "stamp=7", "exec", "retain=1", "stamp", "join"});
  EXPECT_EQ(restarting.Wait(), 0);
  EXPECT_THAT(restarting.output(), HasSubstr("retain=1: restored\nstamp: was 7\njoin: unicast"));
}

}  // namespace
}  // namespace symm::test

// Jobs, while the real daemon goes and comes back.

#include <sys/stat.h>

#include <thread>

#include "platform/unix_socket.h"
#include "proto/rules.h"
#include "symm/v1/channel.pb.h"
#include "tests/recovery/job.h"
#include "tests/support/simulated_node.h"
#include "tests/support/sums.h"

namespace symm::test {
namespace {

class Restart : public JobTest {
 protected:
  void RestartDaemon(int signal = SIGKILL) {
    daemon_.Stop(signal);
    daemon_.Start();
  }
};
SYMM_ON_BOTH_BACKENDS(Restart);

TEST_P(Restart, GoesUnnoticedAndListingsAndDeathDetectionComeBack) {
  const std::vector<std::string> steps = {"join", "retain=1", "window", "spin", "shrink", "window"};
  const std::array ranks = {&Start(0, 2, steps), &Start(1, 2, {"join", "window", "spin"})};
  for (const Child* rank : ranks) ASSERT_TRUE(Prints(*rank, "spinning"));
  const auto inode = [&] {
    struct stat dir{};
    return stat(daemon_.dir(), &dir) == 0 ? dir.st_ino : 0;
  };
  const auto directory = inode();
  const std::string allocations = daemon_.Ctl({"allocations"}).output;
  for (const int signal : {SIGKILL, SIGTERM}) {
    RestartDaemon(signal);
    EXPECT_TRUE(Shows({"groups"}, "tp +1 +1 +2 +active .* active 0, 1\n"));
    EXPECT_EQ(daemon_.Ctl({"allocations"}).output, allocations);
    EXPECT_TRUE(Shows({"retained"}, "kv .* owned"));
    EXPECT_EQ(inode(), directory);
  }
  EXPECT_THAT(ranks[0]->output(), ::testing::EndsWith("spinning\n"));
  ranks[1]->Signal(SIGKILL);
  EXPECT_TRUE(Prints(*ranks[0], "rank 1 died"));
  EXPECT_TRUE(Prints(*ranks[0], "generation 2, from 0\nwindow: unicast"));
}

TEST_P(Restart, ARankNotYetHeardFromIsUnknownAndTheDeadlineCoversIt) {
  const Child& silent = Start(1, 2, {"join", "hold", "hold=2"});
  const Group group = client_.Join(Options(2));
  ASSERT_TRUE(Prints(silent, "holding"));
  silent.Signal(SIGSTOP);
  RestartDaemon();
  EXPECT_TRUE(Shows({"groups"}, "active 0; unknown 1"));
  group.SetTimeout(std::chrono::milliseconds(200));
  EXPECT_THAT(Said([&] { group.Allocate(64); }),
              IsError(SYMM_ERROR_TIMEOUT, "rank 1 did not arrive"));
  silent.Signal(SIGCONT);
  EXPECT_TRUE(Shows({"groups"}, "active 0, 1"));
}

TEST_P(Restart, ADeathOrAnAbortWhileTheDaemonIsAwayIsToldWhenItReturns) {
  const std::array ranks = {&Start(0, 2, {"join", "spin"}), &Start(1, 2, {"join", "spin"})};
  for (const Child* rank : ranks) ASSERT_TRUE(Prints(*rank, "spinning"));
  PendingGroup joining = Client(daemon_.dir()).StartJoin({"dp", 1, 2, device()});
  const Group mine = client_.Join({"dp", 0, 2, device()});
  const Group theirs = joining.Finish();

  daemon_.Stop(SIGKILL);
  ranks[1]->Signal(SIGKILL);
  ranks[1]->Wait();
  auto aborting = InBackground([&] { mine.Abort(); });
  ASSERT_TRUE(Eventually([&] { return symm_group_check(mine.get(), nullptr) != SYMM_OK; }));
  daemon_.Start();
  EXPECT_TRUE(Prints(*ranks[0], "rank 1 died"));
  EXPECT_EQ(aborting.get(), "SYMM_OK");
  EXPECT_TRUE(
      Eventually([&] { return symm_group_check(theirs.get(), nullptr) == SYMM_ERROR_ABORTED; }));
}

TEST_P(Restart, CallsInFlightAreMadeAgain) {
  const Child& other = Start(0, 2, {"join", "window", "split=1", "shrink", "window"});
  ASSERT_TRUE(Shows({"groups", "tp"}, "the join"));
  RestartDaemon();
  const Child& late =
      Start(1, 2, {"join", "hold=1", "window", "hold=2", "split=1", "hold=3", "shrink", "window"});
  int turn = 0;
  for (const char* stall : {"rendezvous \"kv\"", "split #1", "the shrink"}) {
    ASSERT_TRUE(Prints(late, "holding " + std::to_string(++turn)));
    ASSERT_TRUE(Shows({"groups"}, std::string("rank 1 has not reached ") + stall));
    RestartDaemon(turn == 2 ? SIGTERM : SIGKILL);
    late.Signal(SIGUSR1);
  }
  for (const Child* rank : {&other, &late}) {
    EXPECT_TRUE(Prints(*rank, "generation 2, from 0 1\nwindow: unicast"));
    EXPECT_THAT(rank->output(), Not(HasSubstr("SYMM_ERROR")));
  }
}

class HostRestart : public HostTest {};

TEST_F(HostRestart, ThousandsOfWindowsAreAnnounced) {
  const Group group = client_.Join(Options(1));
  const std::string name(kMaxNameBytes, 'w');
  std::vector<Window> windows;
  windows.reserve(1500);
  while (windows.size() < 1500) windows.push_back(group.Allocate(8, name.c_str()));
  daemon_.Stop(SIGKILL);
  daemon_.Start();
  windows.push_back(group.Allocate(8));
  EXPECT_THAT(daemon_.Ctl({"status"}).output, ::testing::ContainsRegex("allocations +1502 "));
  EXPECT_GT(windows.back().info().id, windows.front().info().id + 1499) << "IDs are never reused";
}

TEST_F(HostRestart, WhatIsOverNewQuotasIsRefusedAloneAndLogged) {
  const Group kept = client_.Join(Options(1));
  Group refused = client_.Join({"dp", 0, 1, kHost});
  const Buffer buffer = client_.AllocateRetained(kHost, "kv", 8, std::chrono::hours(2));
  daemon_.Stop(SIGTERM);
  const Child strict({Program("symmd"), "--runtime-dir", daemon_.dir(), "--max-groups", "1",
                      "--max-retained-lifetime", "1h"});
  kept.Allocate(8);
  EXPECT_THAT(Said([&] { refused.Allocate(8); }), IsError(SYMM_ERROR_UNAVAILABLE, "max-groups"));
  refused.Leave();
  EXPECT_THAT(strict.errors(), ::testing::ContainsRegex("group \"dp\" .* was not taken over"));
  EXPECT_THAT(daemon_.Ctl({"retained"}).output,
              ::testing::ContainsRegex("kv .* owned .* (1 h|60 min)"));
  strict.Signal(SIGKILL);
}

TEST_F(HostRestart, ADaemonOfAnotherReleaseIsAClearRefusalAndTheJobGoesOn) {
  const ScopedVariable patience("SYMM_DAEMON_TIMEOUT", "1h");
  const Team team(Client(daemon_.dir()), Options(2), 64);
  daemon_.Stop(SIGTERM);
  {
    const UniqueFd listener = Must(Listen(daemon_.dir(), kChannelSocket, SOCK_SEQPACKET));
    const std::jthread other_release([&](const std::stop_token& stop) {
      v1::ChannelReply reply;
      ToProto(absl::UnimplementedError("symmd speaks 99"), reply.mutable_error());
      while (!stop.stop_requested()) {
        WaitReadable(listener.get(), absl::Now() + absl::Milliseconds(10));
        const UniqueFd socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
        SendPacket(socket.get(), reply.SerializeAsString(), {}).IgnoreError();
      }
    });
    EXPECT_THAT(Said([&] { team.groups[0].Allocate(64); }),
                IsError(SYMM_ERROR_UNSUPPORTED, "cannot use the one there now: symmd speaks 99"));
    EXPECT_EQ(team.Run({.count = 16}), "");
  }
  daemon_.Start();
  EXPECT_TRUE(Eventually(
      [&] { return daemon_.Ctl({"groups"}).output.find("active 0, 1") != std::string::npos; }));
}

TEST(SimulatedRestart, KeepsMulticastWorkingAndCountedAndFailsItsSetUpCleanly) {
  SimulatedNode node;
  std::vector<Child*> ranks;
  for (const int rank : {0, 1}) {
    ranks.push_back(&node.Start({Program("member_program"), std::to_string(rank), "join",
                                 "window=2", "hold=1", "window=2", "window=2", "hold=2"},
                                rank, 2));
  }
  for (const Child* rank : ranks) ASSERT_TRUE(Prints(*rank, "window=2: multicast\nholding"));
  const auto& stall = node.Stall("cuMulticastBindMem", 1);
  for (const Child* rank : ranks) rank->Signal(SIGUSR1);
  ASSERT_TRUE(Eventually([&] { return stall.matches > 0; }));
  node.daemon().Stop(SIGKILL);
  node.daemon().Start();
  node.Heal();
  for (const Child* rank : ranks) {
    EXPECT_TRUE(Prints(
        *rank, "symmd restarted while multicast was being set up\nwindow=2: multicast\nholding 2"));
  }
  EXPECT_THAT(node.Ctl({"status"}).output, HasSubstr("3 of 64 slots"));
}

}  // namespace
}  // namespace symm::test

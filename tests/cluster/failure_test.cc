// Ranks, daemons, nodes and etcd itself, failing under a group that spans nodes.

#include "tests/cluster/fixture.h"

namespace symm::test {
namespace {

std::vector<std::string> ShortLease() { return {"--etcd-lease", "4s"}; }

// Once the job has gone and the daemons have stopped.
void ExpectNoKeyLeft(const EtcdServer& etcd, const Rack& rack, const std::vector<int>& nodes) {
  EXPECT_TRUE(rack.Empties());
  for (const int node : nodes) EXPECT_EQ(rack.node(node).Stop(SIGTERM), 0);
  EXPECT_TRUE(Eventually([&] { return etcd.Keys().empty(); }));
}

// The victim is alone on its node, so the others can hear of it only through etcd.
TEST(RemoteDeath, EndsWaitsAndTheSurvivorsShrinkOrTakeAReplacement) {
  const EtcdServer etcd;
  Rack rack(etcd, 3);
  for (const std::string how : {"shrink", "replace"}) {
    Ranks job;
    for (const int node : {0, 2, 1, 1}) {
      const Steps steps = node == 2 ? Steps{"join", "share", "hold"}
                                    : Steps{"join", "share", "sum=1", how, "share"};
      job.Append(rack.StartRank(node, job.count(), job.count(), 4, steps, how));
    }
    ASSERT_TRUE(job[1].Prints("holding"));
    ASSERT_TRUE(ComesToList(rack, 0, {"groups"}, "not reached all_reduce"));
    job[1].Signal(SIGKILL);
    if (how == "replace") {
      Child& newcomer = rack.StartRank(0, 1, 1, 4, {"join", "share"}, how);
      EXPECT_TRUE(newcomer.Prints("share: ok")) << newcomer.output();
    }
    EXPECT_THAT(
        job.Finish(1),
        Each(AllOf(HasSubstr("rank 1 died"),
                   EndsWith(how == "shrink" ? "generation 2, from 0 2 3\nshare: ok\n"
                                            : "generation 2, from 0 -1 2 3\nshare: ok\n"))));
  }
  ExpectNoKeyLeft(etcd, rack, {0, 1, 2});
}

TEST(RemoteDeath, EndsAJoinAndAnAbortCrossesNodes) {
  const EtcdServer etcd;
  Rack rack(etcd, 2);
  Child& waiting = rack.StartRank(0, 0, 0, 3, {"join"});
  const Child& victim = rack.StartRank(1, 0, 1, 3, {"join"});
  for (const int node : {0, 1}) ASSERT_TRUE(ComesToList(rack, node, {"groups"}, "joining 0, 1"));
  victim.Signal(SIGKILL);
  EXPECT_TRUE(waiting.Prints("died while waiting to join")) << waiting.output();

  Ranks job;
  job.Append(rack.StartRank(0, 0, 0, 2, {"join", "hold"}));
  job.Append(rack.StartRank(1, 0, 1, 2, {"join", "sum=1"}));
  ASSERT_TRUE(job[0].Prints("holding"));
  ASSERT_TRUE(job[1].Prints("join: multicast"));
  EXPECT_EQ(rack.Ctl(0, {"abort", "tp"}).exit_code, 0);
  EXPECT_TRUE(job[1].Prints("aborted with symmctl")) << job[1].output();
  job[0].Signal(SIGUSR1);
  job.Finish();
  ExpectNoKeyLeft(etcd, rack, {0, 1});
}

TEST(EtcdLeader, MayBeKilledUnderAJob) {
  EtcdServer etcd(3);
  Rack rack(etcd, 3);
  const Ranks job =
      rack.Start({0, 1, 2}, {"join", "hold=1", "sum=20", "window=2", "hold=2", "sum=1"});
  job.Held(1);
  const int leader = etcd.Leader();
  etcd.member(leader).Signal(SIGKILL);
  job.Resume();
  EXPECT_THAT(job.Held(2), Each(HasSubstr("sum=20: ok\nwindow=2: multicast\n")));
  job[2].Signal(SIGKILL);
  job.Resume();
  EXPECT_THAT(job.Finish(2), Each(HasSubstr("rank 2 died")));
  etcd.Start(leader);
  ExpectNoKeyLeft(etcd, rack, {0, 1, 2});
}

TEST(EtcdOutage, ThatOutlastsEveryLeaseDisturbsNoGroup) {
  const EtcdServer etcd;
  Rack rack(etcd, 2, ShortLease());
  const Ranks job =
      rack.Start({0, 1}, {"join", "hold=1", "sum=20", "hold=2", "window=2", "hold=3", "sum=1"});
  const Ranks ending = rack.Start({0, 1}, {"join", "hold"}, "ending");
  job.Held(1);
  ending.Held();
  const std::string leases = etcd.Ctl({"lease", "list"});
  etcd.member(0).Signal(SIGSTOP);
  EXPECT_TRUE(ComesToList(rack, 0, {"nodes"}, "no answer within"));
  job.Resume();
  EXPECT_THAT(job.Held(2), Each(HasSubstr("sum=20: ok")));
  ending[0].Signal(SIGUSR1);
  EXPECT_THAT(rack.Start({1, 1}, {"join", "window=2"}, "local").Finish(),
              Each("join: multicast\nwindow=2: multicast\n"));
  EXPECT_THAT(rack.Start({0, 1}, {"join"}, "new", {{"SYMM_TIMEOUT", "5s"}}).Finish(),
              Each(HasSubstr("out of touch with the others: etcd at")));

  etcd.member(0).Signal(SIGCONT);
  job.Resume();
  EXPECT_THAT(job.Held(3), Each(HasSubstr("window=2: multicast")));
  EXPECT_TRUE(rack.Meets());
  EXPECT_NE(etcd.Ctl({"lease", "list"}), leases);
  EXPECT_TRUE(ComesToList(rack, 1, {"groups"}, "active 1; left 0"));
  ending.Resume();
  job.Resume();
  EXPECT_THAT(job.Finish(), Each(EndsWith("sum=1: ok\n")));
  ExpectNoKeyLeft(etcd, rack, {0, 1});
}

class CutOff : public ::testing::Test {
 protected:
  // Node 2 is behind the gateway.
  void AddNodes(const std::string& lease) {
    for (int node = 0; node < 2; ++node) rack_.AddNode({"--etcd-lease", lease});
    rack_.AddNode({"--etcd-lease", lease, "--etcd", EtcdServer::GatewayEndpoint()});
    ASSERT_TRUE(rack_.Meets());
  }

  EtcdServer etcd_;
  Child& gateway_ = etcd_.StartGateway();
  Rack rack_{etcd_};
};

TEST_F(CutOff, ANodeIsLostWhenItsLeaseEndsAndLearnsSoWhenItReturns) {
  AddNodes("4s");
  Ranks job;
  for (const int rank : {0, 1}) {
    job.Append(rack_.StartRank(rank, 0, rank, 3,
                               {"join", "share", "window", "sum=1", "release", "shrink", "share",
                                "window", "hold=1", "share", "hold=2"}));
  }
  job.Append(rack_.StartRank(2, 0, 2, 3, {"join", "share", "window", "hold=1", "shrink"}));
  ASSERT_TRUE(job[2].Prints("holding"));
  ASSERT_TRUE(ComesToList(rack_, 0, {"groups"}, "not reached all_reduce"));
  const auto mappings = [&] { return CountMappings(job[0].pid(), "simulated-memory"); };
  gateway_.Signal(SIGSTOP);
  const std::vector<std::string> outputs = job.Held(1);
  for (const int rank : {0, 1}) {
    EXPECT_THAT(outputs[rank],
                AllOf(HasSubstr("rank 2 died"), HasSubstr("generation 2, from 0 1\n"),
                      HasSubstr("may still write to the buffer; use a new one\nwindow: unicast")));
  }
  // The old scratch and window have gone. Those of two ranks and their pads are six segments, and
  // the buffer that the rank kept is the seventh. Each is mapped with a header, and the two of
  // scratch once more for multicast.
  EXPECT_TRUE(Eventually([&] { return mappings() == (7 * 2) + 2; })) << mappings();
  EXPECT_THAT(rack_.Ctl(0, {"nodes"}).output, ContainsRegex("n2 +lost"));
  EXPECT_THAT(rack_.Ctl(0, {"groups"}).output, HasSubstr("node n2 is lost"));
  EXPECT_THAT(rack_.Start({2, 2}, {"join"}, "local").Finish(), Each("join: multicast\n"));

  gateway_.Signal(SIGCONT);
  EXPECT_TRUE(ComesToList(rack_, 2, {"groups"}, "has given this node up"));
  job[2].Signal(SIGUSR1);
  EXPECT_EQ(job[2].Wait(), 0);
  EXPECT_THAT(job[2].output(), HasSubstr("rank 2 has been excluded"));
  // With that rank gone for certain, the buffer is safe again.
  for (const int node : {0, 1}) {
    EXPECT_TRUE(Eventually([&] { return rack_.Listing(node, "groups")["groups"].size() == 1; }));
  }
  job.Resume();
  for (const int rank : {0, 1}) EXPECT_TRUE(job[rank].Prints("hold=1: ok\nshare: ok\nholding 2"));
  job.Resume();
  job.Finish();
  ExpectNoKeyLeft(etcd_, rack_, {0, 1, 2});
}

TEST_F(CutOff, ANodeThatReturnsAfterTheOthersHaveEndedDoesNotRegroupAlone) {
  AddNodes("4s");
  Child& survivor = rack_.StartRank(0, 0, 0, 2, {"join", "sum=1"});
  Child& cut_off = rack_.StartRank(2, 0, 1, 2, {"join", "hold", "shrink"});
  ASSERT_TRUE(cut_off.Prints("holding"));
  ASSERT_TRUE(survivor.Prints("join: multicast"));
  gateway_.Signal(SIGSTOP);
  EXPECT_EQ(survivor.Wait(), 0);
  EXPECT_TRUE(rack_.Empties());
  gateway_.Signal(SIGCONT);
  EXPECT_TRUE(ComesToList(rack_, 2, {"groups"}, "has given this node up"));
  cut_off.Signal(SIGUSR1);
  EXPECT_TRUE(cut_off.Prints("rank 1 has been excluded")) << cut_off.output();
  ExpectNoKeyLeft(etcd_, rack_, {0, 1, 2});
}

TEST_F(CutOff, ANodeCatchesUpWithinItsLeaseThoughHistoryIsCompacted) {
  AddNodes("12s");
  const Ranks job = rack_.Start({0, 1, 2}, {"join", "hold", "window"});
  job.Held();
  gateway_.Signal(SIGSTOP);
  job[0].Signal(SIGKILL);
  job[2].Signal(SIGUSR1);
  ASSERT_TRUE(ComesToList(rack_, 1, {"groups"}, "lost 0"));
  etcd_.Ctl({"put", "elsewhere", "1"});
  etcd_.Compact();
  gateway_.Signal(SIGKILL);
  gateway_.Wait();
  etcd_.StartGateway();
  EXPECT_TRUE(job[2].Prints("on n0) died")) << job[2].output();
  job[1].Signal(SIGUSR1);
  job.Finish(0);
  ExpectNoKeyLeft(etcd_, rack_, {0, 1, 2});
}

// Enough to fill the socket and then etcd's queue of 128, so that the rest is only in the history.
TEST(StalledDaemon, CatchesUpThoughWhatItMissedIsCompacted) {
  const EtcdServer etcd;
  const Rack rack(etcd, 1, {"--etcd-lease", "2s"});
  rack.node(0).process().Signal(SIGSTOP);
  for (int i = 0; i < 220; ++i) etcd.Ctl({"put", "/symm/nodes/early", std::string(100'000, 'x')});
  ASSERT_TRUE(Eventually([&] { return etcd.Keys("/symm/nodes/n0").empty(); }));
  etcd.Ctl({"del", "/symm/nodes/early"});
  etcd.Ctl({"put", "/symm/nodes/late", "x"});
  etcd.Compact();
  rack.node(0).process().Signal(SIGCONT);
  EXPECT_TRUE(ComesToList(rack, 0, {"nodes"}, "/symm/nodes/late"));
  EXPECT_THAT(rack.Ctl(0, {"nodes"}).output, Not(HasSubstr("early")));
}

TEST(DaemonRestart, WithinTheLeaseGoesUnnoticed) {
  const EtcdServer etcd;
  Rack rack(etcd, 2, {"--etcd-lease", "8s"});
  const Ranks job = rack.Start({0, 0, 1}, {"join", "window=2", "hold=1", "sum=20", "window=2",
                                           "release", "split=2", "hold=2", "sum=1"});
  job.Held(1);
  const std::vector<std::string> keys = etcd.Keys("/symm/nodes");
  rack.node(0).Stop(SIGKILL);
  job.Resume();
  EXPECT_TRUE(ComesToList(rack, 1, {"groups"}, "not reached rendezvous"));
  rack.node(1).Stop(SIGTERM);
  EXPECT_EQ(etcd.Keys("/symm/nodes"), keys);
  for (const int node : {1, 0}) rack.node(node).Start();
  EXPECT_THAT(job.Held(2),
              Each(HasSubstr("sum=20: ok\nwindow=2: multicast\nrelease: ok\nsplit=2: ")));
  EXPECT_TRUE(Eventually([&] { return rack.Listing(1, "groups")["groups"][0]["windows"] == 0; }));

  // A death while its daemon is away is told when that returns, though no rank is left to announce,
  // and another job's client is stopped.
  const Ranks bystander = rack.Start({1}, {"join", "hold"}, "bystander");
  bystander.Held();
  bystander[0].Signal(SIGSTOP);
  rack.node(1).Stop(SIGKILL);
  job[2].Signal(SIGKILL);
  rack.node(1).Start();
  job.Resume();
  const std::vector<std::string> outputs = job.Finish(2);
  EXPECT_THAT(outputs[0], HasSubstr("rank 1 died"));
  EXPECT_THAT(outputs[1], EndsWith("sum=1: ok\n"));
  bystander[0].Signal(SIGKILL);
  ExpectNoKeyLeft(etcd, rack, {0, 1});
}

TEST(DaemonRestart, WhileTheGroupIsFoundedLosesNoRank) {
  const EtcdServer etcd;
  Rack rack(etcd, 2);
  Ranks job;
  job.Append(rack.StartRank(1, 0, 1, 2, {"join", "window"}));
  ASSERT_TRUE(Eventually([&] { return etcd.Keys("/symm/groups/").size() == 1; }));
  rack.node(1).Stop(SIGKILL);
  job.Append(rack.StartRank(0, 0, 0, 2, {"join", "window"}));
  ASSERT_TRUE(ComesToList(rack, 0, {"groups"}, "active"));
  rack.node(1).Start();
  EXPECT_THAT(job.Finish(), Each(StartsWith("join: multicast\nwindow: unicast")));
  ExpectNoKeyLeft(etcd, rack, {0, 1});
}

}  // namespace
}  // namespace symm::test

// What the core concludes from status pages, and tells its watchers.

#include <random>

#include "platform/text.h"
#include "proto/abi/fingerprint.h"
#include "proto/rules.h"
#include "tests/daemon/harness.h"

namespace symm::daemon {
namespace {

using test::Must;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Stalls : public Core {
 protected:
  static uint64_t WordOf(abi::Operation operation) {
    return abi::Pack({.operation = operation}).words[abi::kOperationWord];
  }

  static void Wait(const Actor& actor, int source, uint64_t sequence, double seconds,
                   bool reached = false) {
    actor.page().waits[source] = {sequence, static_cast<uint64_t>(seconds * 1e9)};
    actor.page().awaited_calls[source] = {
        WordOf(abi::Operation::kAllReduce) | (reached ? abi::AwaitedCall::kReached : 0),
        WordOf(abi::Operation::kBroadcast)};
  }
  static void Issue(const std::vector<Actor>& actors, const std::vector<uint64_t>& counts) {
    for (size_t rank = 0; rank < actors.size(); ++rank) {
      actors[rank].page().issued =
          (counts[rank] << 8) + static_cast<uint64_t>(abi::Operation::kAllReduce);
    }
  }
  v1::GroupInfo Look(const Actor& viewer, double seconds = 0) const {
    return Must(registry_.List(viewer.id(), At(seconds), ListGroups, std::string("tp"))).groups(0);
  }
};

TEST_F(Stalls, TheRanksThatAreBehindAreNamed) {
  const std::vector<Actor> actors = Form(4);
  Issue(actors, {1041, 1041, 1040, 1041});
  for (const int rank : {0, 1, 3}) Wait(actors[rank], 2, 1041, 0.2);
  EXPECT_THAT(Look(actors[0]).diagnosis(), ElementsAre()) << "a short wait is ordinary";
  for (const int rank : {0, 1, 3}) Wait(actors[rank], 2, 1041, 12.3);
  EXPECT_THAT(
      Look(actors[0]).diagnosis(),
      ElementsAre("rank 2 has not reached all_reduce #1041; ranks 0, 1, 3 have waited 12 s"));
  EXPECT_EQ(Look(actors[0]).members(2).last_call(), "broadcast #1040");

  Issue(actors, {1041, 1041, 1050, 1040});
  actors[3].page().waits[2] = {};
  EXPECT_THAT(
      Look(actors[0]).diagnosis(),
      ElementsAre("ranks 2, 3 have not reached all_reduce #1041; ranks 0, 1 have waited 12 s",
                  HasSubstr("rank 2 has launched it, but it has not started there")));
}

// After a restart. Rank 1 of "tp" died meanwhile, and rank 1 of "dp" is on another node.
class BesideAnotherNode : public Stalls {
 protected:
  BesideAnotherNode() {
    v1::NodesReply cluster;
    cluster.set_node("here");
    registry_.SetCluster(cluster);
    v1::AnnounceRequest request;
    for (const uint64_t id : {1, 2}) {
      request.Clear();
      request.mutable_membership()->set_status_page_ticket(actor_.Deposit());
      v1::JoinReply& group = *request.mutable_membership()->mutable_group();
      group.set_group_id(id);
      group.set_name(id == 1 ? "tp" : "dp");
      group.set_secret(std::string(kSecretBytes, 's'));
      group.add_ranks()->set_instance(actor_.process().instance);
      group.mutable_ranks(0)->set_node("here");
      group.mutable_ranks(0)->set_pid(100);
      group.add_ranks()->set_node(id == 1 ? "here" : "there");
      for (int rank = 0; rank < 2; ++rank) group.add_devices()->set_uuid("host");
      Must(registry_.Announce(actor_.id(), request, At(0)));
    }
    request.mutable_done();
    Must(registry_.Announce(actor_.id(), request, At(0)));
  }

  void Hear(const v1::GroupState& state) {
    registry_.Replicate(At(0), [&](Replicator& replicator) {
      replicator.ApplyStates({2, {7, "key"}}, {{"there", state}}, At(0));
    });
  }

  const Actor actor_{registry_, 0, {7, "key"}};
};

TEST_F(BesideAnotherNode, ARankWithNoClientIsNotTakenForARemoteOne) {
  Hear({});
  Wait(actor_, 1, 5, 3);
  EXPECT_THAT(Look(actor_).diagnosis(),
              ElementsAre(HasSubstr("died"), HasSubstr("rank 1 has not reached")));
}

TEST_F(BesideAnotherNode, ANodeThatTellsOfAnEmptyRendezvousIsGivenUp) {
  v1::GroupState state;
  state.add_rendezvous()->set_number(1);
  Hear(state);
  EXPECT_THAT(actor_.See(ListAllocations).allocations(), ElementsAre());
  EXPECT_THAT(actor_.See(ListGroups).groups(1).diagnosis(0),
              HasSubstr("node there sent what makes no sense: rendezvous 1 has neither"));
}

TEST_F(Stalls, TheWaitThatAStoppedRankLeftBehindBlamesNobody) {
  const std::vector<Actor> actors = Form(3);
  Issue(actors, {9, 9, 9});
  stopped_pid_ = 101;
  Wait(actors[1], 0, 9, 0.01);
  for (const int rank : {0, 2}) Wait(actors[rank], 1, 9, 3, /*reached=*/true);
  EXPECT_THAT(
      Look(actors[0]).diagnosis(),
      ElementsAre("rank 1 has begun all_reduce #9 but not finished it; ranks 0, 2 have waited 3 s",
                  "rank 1 (pid 101) is stopped, by SIGSTOP or a debugger"));
}

TEST_F(Stalls, OfAJoinAndARendezvousAreShown) {
  const Actor early(registry_, 1, {.job_key = "other"});
  early.Join(early.JoinRequest(3), At(0));
  EXPECT_THAT(Look(early, 4).diagnosis(),
              ElementsAre("ranks 0, 2 have not reached the join; rank 1 has waited 4 s"));

  const std::vector<Actor> actors = Form(2);
  actors[0].Offer(actors[0].OfferRequest(1), At(0));
  EXPECT_THAT(Look(actors[1], 2).diagnosis(),
              ElementsAre("rank 1 has not reached rendezvous \"kv\"; rank 0 has waited 2 s"));
  actors[1].Offer(actors[1].OfferRequest(1), At(2));
  actors[1].Confirm(1);
  EXPECT_THAT(
      Look(actors[1], 5).diagnosis(),
      ElementsAre(
          "rank 0 did not yet finish mapping for rendezvous \"kv\"; rank 1 has waited 3 s"));
}

TEST_F(Stalls, AScribbledPageGivesOnlyPrintableTextAndRanksInRange) {
  const std::vector<Actor> actors = Form(5);
  std::mt19937_64 random(7);
  for (int round = 0; round < 200; ++round) {
    auto* words = reinterpret_cast<uint64_t*>(&actors[random() % 5].page());
    for (size_t i = 0; i < abi::kStatusPageBytes / 8; ++i) {
      words[i] = std::array<uint64_t, 4>{0, random() % 8, ~uint64_t{0}, random()}[random() % 4];
    }
    const v1::GroupInfo info = Look(actors[0]);
    for (const std::string& sentence : info.diagnosis()) ASSERT_EQ(Printable(sentence), sentence);
    for (const auto& member : info.members()) {
      ASSERT_EQ(member.state(), "active");
      ASSERT_THAT(member.waiting_for(),
                  ::testing::Each(::testing::AllOf(::testing::Ge(0), ::testing::Lt(5))));
    }
  }
}

TEST_F(Stalls, AWatcherHearsOfEachOnceAndOnlyInItsNamespace) {
  const std::vector<Actor> actors = Form(2);
  const Actor stranger(registry_, 0, {7, ""});
  const auto watch = [&](const Actor& actor) {
    v1::WatchRequest request;
    request.set_timeout_ms(60'000);
    const Answer<v1::WatchReply> answer;
    registry_.Watch(actor.id(), request, At(0), answer.reply());
    return answer;
  };
  EXPECT_EQ(registry_.Expire(At(0)), absl::InfiniteFuture())
      << "nothing polls until someone watches";
  for (const Actor* actor : {&actors[0], &stranger}) EXPECT_FALSE(watch(*actor).pending());
  const auto ours = watch(actors[0]);
  const auto theirs = watch(stranger);
  Wait(actors[0], 1, 1, 6);
  registry_.Expire(At(1));
  EXPECT_EQ(Must(ours.get()).events(0).kind(), "stalled");
  EXPECT_THAT(Must(ours.get()).events(0).text(), HasSubstr("rank 1 has not reached all_reduce #1"));
  const auto again = watch(actors[0]);
  registry_.Expire(At(3));
  EXPECT_TRUE(again.pending() && theirs.pending());

  for (int i = 0; i < 600; ++i) registry_.Disconnect(Form(1, "churn")[0].id(), At(3));
  const v1::WatchReply flood = Must(watch(actors[0]).get());
  EXPECT_EQ(flood.events_size(), Watchers::kMaxQueued);
  EXPECT_EQ(flood.dropped(), (3 * 600) - 1 - Watchers::kMaxQueued);
}

}  // namespace
}  // namespace symm::daemon

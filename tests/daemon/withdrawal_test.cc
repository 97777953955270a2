// Ranks that give up a set-up, are suspended in one, or leave with windows, in the core.

#include "proto/rules.h"
#include "tests/daemon/harness.h"

namespace symm::daemon {
namespace {

using test::Fails;
using test::Must;
using Withdraw = v1::ChannelRequest::Withdraw;

auto Interrupted() {
  return Fails(absl::StatusCode::kCancelled, "rank 0 (pid 100) failed: Ctrl-C");
}

class Withdrawals : public Core {
 protected:
  void GiveUp(const Actor& actor, Withdraw::Kind kind, uint64_t key, uint64_t number = 0) {
    Withdraw withdrawal;
    withdrawal.set_kind(kind);
    withdrawal.set_key(key);
    withdrawal.set_group_id(actor.member().group_id());
    withdrawal.set_rank(actor.member().rank());
    withdrawal.set_number(number);
    withdrawal.set_name("tp");
    withdrawal.set_size(3);
    ToProto(absl::CancelledError("Ctrl-C"), withdrawal.mutable_cause());
    Must(registry_.Serve(HandleWithdraw, actor.id(), withdrawal, At(0)));
  }

  std::vector<Actor> Three() {
    std::vector<Actor> actors;
    actors.reserve(3);
    for (int rank = 0; rank < 3; ++rank) actors.emplace_back(registry_, rank);
    return actors;
  }

  static Answer<v1::JoinReply> Join(const Actor& actor, uint64_t key) {
    v1::JoinRequest request = actor.JoinRequest(3);
    request.set_key(key);
    return actor.Join(request, At(0));
  }

  Answer<v1::JoinReply> Shrink(const Actor& actor, uint64_t key) {
    v1::JoinRequest request = actor.JoinRequest(3);
    request.set_key(key);
    *request.mutable_succession()->mutable_member() = actor.member();
    const Answer<v1::JoinReply> answer;
    registry_.Serve(HandleShrink, actor.id(), request, At(0), answer.reply());
    return answer;
  }

  Answer<v1::JoinReply> Split(const Actor& actor, uint64_t number) {
    v1::SplitRequest request;
    *request.mutable_member() = actor.member();
    request.set_number(number);
    *request.mutable_join() = actor.JoinRequest(3);
    request.mutable_join()->set_key(number);
    const Answer<v1::JoinReply> answer;
    registry_.Serve(HandleSplit, actor.id(), request, At(0), answer.reply());
    return answer;
  }

  static Answer<v1::RendezvousReply> Offer(const Actor& actor, uint64_t number) {
    v1::RendezvousRequest request = actor.OfferRequest(number);
    request.set_key(number);
    return actor.Offer(request, At(0));
  }
};

TEST_F(Withdrawals, FromAJoinReachThoseWhoWaitAndStragglersAndLeaveTheNameFree) {
  const std::vector<Actor> actors = Three();
  const std::array waiting = {Join(actors[0], 1), Join(actors[1], 1)};
  GiveUp(actors[0], Withdraw::JOIN, 1);
  for (const auto& answer : waiting) EXPECT_THAT(answer.get(), Interrupted());
  EXPECT_EQ(actors[0].See(ListGroups).groups_size(), 0);
  EXPECT_THAT(Join(actors[2], 1).get(), Interrupted());

  // Its request may come late, and it may be repeated.
  GiveUp(actors[0], Withdraw::JOIN, 2);
  EXPECT_THAT(Join(actors[1], 2).get(), Interrupted());
  const auto retry = Join(actors[0], 3);
  EXPECT_THAT(Join(actors[0], 2).get(), Fails(absl::StatusCode::kUnavailable, "withdrawn"));
  GiveUp(actors[0], Withdraw::JOIN, 2);
  for (const int rank : {1, 2}) Join(actors[rank], 3);
  EXPECT_TRUE(retry.get().ok());
}

TEST_F(Withdrawals, FromAJoinThatNobodyElseHasBegunLeaveNoTrace) {
  const std::vector<Actor> actors = Three();
  Join(actors[0], 1);
  GiveUp(actors[0], Withdraw::JOIN, 1);
  EXPECT_TRUE(Join(actors[1], 1).pending());
}

TEST_F(Withdrawals, OfAProcessThatHasNoRightToTheRankHarmNobody) {
  const std::vector<Actor> actors = Three();
  const auto waiting = Join(actors[0], 1);
  GiveUp(Actor(registry_, 0), Withdraw::JOIN, 1);
  EXPECT_TRUE(waiting.pending());
}

TEST_F(Withdrawals, JustAsTheGroupFormsFreeTheRank) {
  std::vector<Actor> actors = Three();
  for (const int rank : {0, 1}) Join(actors[rank], 1);
  actors[1].set_group(Must(Join(actors[2], 1).get()).group_id());
  const auto scratch = Offer(actors[1], kScratchNumber);
  GiveUp(actors[0], Withdraw::JOIN, 1);
  EXPECT_THAT(scratch.get(), Interrupted());
  EXPECT_TRUE(Join(actors[0], 2).pending());
}

TEST_F(Withdrawals, FromASplitOrARendezvousFailThatOneAlone) {
  const std::vector<Actor> actors = Form(3);
  for (const uint64_t number : {1, 2}) {
    if (number == 1) Offer(actors[0], number);
    const auto offered = Offer(actors[1], number);
    GiveUp(actors[0], Withdraw::RENDEZVOUS, number, number);
    EXPECT_THAT(offered.get(), Interrupted());
    EXPECT_THAT(Offer(actors[2], number).get(), Interrupted());
    GiveUp(actors[0], Withdraw::RENDEZVOUS, number, number);
  }
  for (const uint64_t number : {3, 4}) {
    if (number == 3) Split(actors[0], number);
    const auto asked = Split(actors[1], number);
    GiveUp(actors[0], Withdraw::SPLIT, number, number);
    EXPECT_THAT(asked.get(), Interrupted());
    EXPECT_THAT(Split(actors[2], number).get(), Interrupted());
    GiveUp(actors[0], Withdraw::SPLIT, number, number);
  }
  actors[0].SayOverdue(At(1000));
  registry_.Expire(At(1000));
  Publish(actors, 5);
  for (const int rank : {0, 1}) Split(actors[rank], 6);
  EXPECT_TRUE(Split(actors[2], 6).get().ok());
  EXPECT_EQ(actors[0].See(Summarise).descriptors(), 0U);
}

TEST_F(Withdrawals, PastTheLimitOnOpenRendezvousReachALateRank) {
  const std::vector<Actor> actors = Form(2);
  constexpr uint64_t kRefused = kMaxOpenSetUps + 1;
  // Failures hold no descriptors, and stay open until every rank has heard of them.
  for (uint64_t number = 2; number < kRefused; ++number)
    GiveUp(actors[0], Withdraw::RENDEZVOUS, number, number);
  Offer(actors[0], 1);
  EXPECT_THAT(Offer(actors[0], kRefused).get(),
              Fails(absl::StatusCode::kResourceExhausted, "already waiting"));
  GiveUp(actors[0], Withdraw::RENDEZVOUS, kRefused, kRefused);
  EXPECT_TRUE(Offer(actors[1], 1).get().ok());
  EXPECT_THAT(Offer(actors[1], 2).get(), Interrupted());
  EXPECT_THAT(Offer(actors[1], kRefused).get(), Interrupted());
}

TEST_F(Withdrawals, FromAShrinkReachAllAndTheyMayAskAgainWithOrWithoutThatRank) {
  const std::vector<Actor> actors = Form(3);
  const std::array waiting = {Shrink(actors[0], 1), Shrink(actors[1], 1)};
  GiveUp(actors[0], Withdraw::SHRINK, 1);
  for (const auto& answer : waiting) EXPECT_THAT(answer.get(), Interrupted());
  EXPECT_THAT(Shrink(actors[2], 1).get(), Interrupted());

  GiveUp(actors[0], Withdraw::SHRINK, 2);
  EXPECT_THAT(Shrink(actors[1], 2).get(), Interrupted());
  Must(registry_.Serve(HandleLeave, actors[0].id(), AsRank(actors[0].member()), At(0)));
  const auto without = Shrink(actors[2], 3);
  EXPECT_TRUE(without.pending());
  Shrink(actors[1], 3);
  EXPECT_EQ(Must(without.get()).ranks_size(), 2);
}

TEST_F(Withdrawals, AreNotForcedOnRanksThatAreSuspended) {
  std::vector<Actor> actors = Three();
  const auto joining = Join(actors[0], 1);
  EXPECT_EQ(registry_.Expire(At(1000)), absl::InfiniteFuture());
  for (const int rank : {1, 2}) Join(actors[rank], 1);
  actors[0].set_group(Must(joining.get()).group_id());

  const auto offered = Offer(actors[0], 2);
  registry_.Expire(At(2000));
  EXPECT_TRUE(offered.pending());
  v1::ChannelRequest::Overdue overdue;
  overdue.set_group_id(actors[0].member().group_id());
  Must(registry_.Serve(HandleOverdue, Actor(registry_, 0).id(), overdue, At(2000)));
  registry_.Expire(At(2000));
  EXPECT_TRUE(offered.pending()) << "only a member's word counts";
  Must(registry_.Serve(HandleOverdue, actors[0].id(), overdue, At(2000)));
  registry_.Expire(At(2000));
  EXPECT_THAT(offered.get(), Fails(absl::StatusCode::kDeadlineExceeded, "did not arrive"));
}

TEST_F(Core, ARankThatHasLeftHoldsItsWindowsUntilItReleasesThemOrEnds) {
  const std::vector<Actor> actors = Form(3);
  for (const uint64_t number : {0, 1, 2}) Publish(actors, number);
  for (const Actor& actor : actors)
    Must(registry_.Serve(HandleLeave, actor.id(), AsRank(actor.member(), /*keeps_windows=*/true),
                         At(0)));
  EXPECT_TRUE(actors[0].Release(kScratchNumber));
  for (const uint64_t number : {1, 2}) {
    EXPECT_FALSE(actors[0].Release(number));
    EXPECT_FALSE(actors[1].Release(number));
  }
  EXPECT_TRUE(actors[2].Release(1));
  EXPECT_TRUE(registry_.Disconnect(actors[2].id(), At(0), /*may_linger=*/true));
  EXPECT_FALSE(actors[0].Release(2));
  registry_.Exited(actors[2].process(), At(0));
  EXPECT_TRUE(actors[0].Release(2));
  EXPECT_EQ(actors[0].See(ListGroups).groups_size(), 0);
}

}  // namespace
}  // namespace symm::daemon

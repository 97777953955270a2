// The core's regrouping, its retained buffers, and its rebuilding after a restart.

#include "proto/rules.h"
#include "tests/daemon/harness.h"

namespace symm::daemon {
namespace {

using test::Fails;
using test::Must;
using enum absl::StatusCode;

class Succession : public Core {
 protected:
  Answer<v1::JoinReply> Ask(decltype(&HandleJoin) how, const Actor& actor, int size,
                            const std::vector<int>& exclude = {}) {
    v1::JoinRequest request = actor.JoinRequest(size);
    *request.mutable_succession()->mutable_member() = actor.member();
    request.mutable_succession()->mutable_exclude()->Add(exclude.begin(), exclude.end());
    const Answer<v1::JoinReply> answer;
    registry_.Serve(how, actor.id(), request, At(0), answer.reply());
    return answer;
  }
};

TEST_F(Succession, AShrinkLeavesOutRanksThatDieOrAreExcludedMeanwhile) {
  const std::vector<Actor> actors = Form(5);
  registry_.Disconnect(actors[1].id(), At(0));
  const auto last = Ask(&HandleShrink, actors[4], 5);
  EXPECT_THAT(ExplainAbort(actors[3].page().abort).status,
              Fails(kAborted, "rank 1 died, and rank 4 is regrouping"));
  const auto excluded = Ask(&HandleShrink, actors[2], 5);
  const auto first = Ask(&HandleShrink, actors[0], 5, {2});
  EXPECT_THAT(excluded.get(), Fails(kCancelled, "rank 2 has been excluded"));
  EXPECT_TRUE(first.pending());
  registry_.Disconnect(actors[3].id(), At(0));
  const v1::JoinReply reply = Must(last.get());
  EXPECT_EQ(reply.rank(), 1);
  EXPECT_EQ(reply.generation(), 2U);
  ASSERT_EQ(reply.ranks_size(), 2);
  EXPECT_EQ(reply.ranks(1).previous_rank(), 4);
}

TEST_F(Succession, ANewcomerTakesAnExcludedRankButNoOther) {
  const std::vector<Actor> actors = Form(2);
  const Actor newcomer(registry_, 1);
  EXPECT_THAT(newcomer.Join(newcomer.JoinRequest(2)).get(),
              Fails(kAlreadyExists, "rank 1 is held"));
  const auto survivor = Ask(&HandleJoin, actors[0], 2, {1});
  EXPECT_EQ(Must(newcomer.Join(newcomer.JoinRequest(2)).get()).ranks(1).previous_rank(), -1);
  EXPECT_EQ(Must(survivor.get()).generation(), 2U);
}

TEST_F(Succession, RanksThatDisagreeOnHowAreBothTold) {
  for (const bool shrink_first : {true, false}) {
    const std::vector<Actor> actors = Form(2, "tp", {.job_key = shrink_first ? "a" : "b"});
    const auto first = Ask(shrink_first ? &HandleShrink : &HandleJoin, actors[0], 2);
    const auto second = Ask(shrink_first ? &HandleJoin : &HandleShrink, actors[1], 2);
    registry_.Expire(At(0) + Formation::kGrace);
    for (const auto& answer : {first, second})
      EXPECT_THAT(answer.get(), Fails(kFailedPrecondition, "all must ask the same"));
  }
}

TEST_F(Succession, AnAbortEndsIt) {
  for (const auto how : {&HandleShrink, &HandleJoin}) {
    const std::vector<Actor> actors = Form(2, "tp", {.job_key = how == &HandleJoin ? "a" : "b"});
    const auto waiting = Ask(how, actors[0], 2);
    Must(registry_.Serve(HandleAbort, actors[0].id(), AsRank(actors[0].member()), At(0)));
    EXPECT_THAT(waiting.get(), Fails(kCancelled, "rank 0 aborted"));
  }
}

TEST_F(Succession, ALostRanksMemoryIsReusedOnlyOnceItsProcessHasExited) {
  std::vector<Actor> actors = Form(2);
  Publish(actors, 1);
  EXPECT_TRUE(registry_.Disconnect(actors[1].id(), At(0), /*may_linger=*/true));
  EXPECT_TRUE(actors[0].page().lost.Contains(1)) << "but waits end at once";
  EXPECT_FALSE(actors[0].Release(1));

  const uint64_t old = actors[0].member().group_id();
  actors[0].set_group(Must(Ask(&HandleShrink, actors[0], 2).get()).group_id());
  const auto offer_old_buffer = [&](uint64_t number, double at) {
    v1::RendezvousRequest request = actors[0].OfferRequest(number);
    request.add_earlier_groups(old);
    return actors[0].Offer(request, At(at));
  };
  const auto impatient = offer_old_buffer(1, 0);
  EXPECT_EQ(registry_.Expire(At(1)), At(10));
  actors[0].SayOverdue(At(10));
  registry_.Expire(At(10));
  EXPECT_THAT(impatient.get(), Fails(kDeadlineExceeded,
                                     "rank 1 (pid 101) of generation 1 of \"tp\" has not exited"));
  const auto patient = offer_old_buffer(2, 10);
  EXPECT_TRUE(patient.pending());
  registry_.Exited(actors[1].process(), At(11));
  Must(patient.get());
  actors[0].set_group(old);
  EXPECT_TRUE(actors[0].Release(1));
}

// `registry_` is the old daemon, and `next_` the new one.
class Restarted : public Core {
 protected:
  void Crash(int size, uint64_t state_id = 0) {
    for (int rank = 0; rank < size; ++rank) {
      const Actor& actor = actors_.emplace_back(registry_, rank);
      v1::JoinRequest request = actor.JoinRequest(size);
      request.set_key(50 + rank);
      (*request.mutable_settings())["any option"] = "set";
      joined_.push_back(actor.Join(request));
    }
    SavedState saved{.id = state_id};
    for (Actor& actor : actors_) {
      actor.set_group(Must(joined_[0].get()).group_id());
      if (&actor != &actors_.back() || !last_has_exited_) saved.absent.insert(actor.process());
    }
    next_ = std::make_unique<Registry>(Hooks(), Quotas(), saved);
    for (size_t rank = 0; rank < saved.absent.size(); ++rank) {
      if (connects_.empty() || connects_.contains(rank)) actors_[rank].Connect(*next_);
    }
  }

  v1::AnnounceRequest MembershipOf(const Actor& actor) const {
    v1::AnnounceRequest request;
    *request.mutable_membership()->mutable_group() = Must(joined_[actor.member().rank()].get());
    request.mutable_membership()->set_status_page_ticket(actor.Deposit());
    return request;
  }
  void Finish(const Actor& actor, const std::vector<uint64_t>& joining = {}) const {
    v1::AnnounceRequest request;
    request.mutable_done()->mutable_joining()->Add(joining.begin(), joining.end());
    Must(next_->Announce(actor.id(), request, At(0)));
  }
  // Rendezvous 1 is "open", "failed" or "done".
  void Announce(const Actor& actor, const std::string& state = "done") const {
    v1::AnnounceRequest request = MembershipOf(actor);
    v1::AnnounceRequest::Progress& progress = *request.mutable_membership()->mutable_rendezvous();
    progress.set_last(1);
    if (state == "open") progress.add_open(1);
    if (state == "failed") progress.add_failed(1);
    Must(next_->Announce(actor.id(), request, At(0)));
    Finish(actor);
  }
  static Answer<v1::RendezvousReply> Repeat(const Actor& actor) {
    v1::RendezvousRequest request = actor.OfferRequest(1);
    request.set_confirmed(true);
    return actor.Offer(request);
  }
  std::string StateOf(int rank) const {
    return actors_[0].See(ListGroups).groups(0).members(rank).state();
  }

  bool last_has_exited_ = false;
  std::set<size_t> connects_;  // Empty: all.
  std::vector<Actor> actors_;
  std::vector<Answer<v1::JoinReply>> joined_;
  std::unique_ptr<Registry> next_;
};

TEST_F(Restarted, AGroupListsItsSettingsBeforeAndAfter) {
  Crash(2);
  Announce(actors_[0]);
  for (const Registry* registry : {&registry_, next_.get()}) {
    const v1::GroupsReply listed = Must(registry->List(kDaemon, At(0), ListGroups, "tp"));
    ASSERT_EQ(listed.groups(0).settings_size(), 1);
    EXPECT_EQ(listed.groups(0).settings().at("any option"), "set");
  }
}

TEST_F(Restarted, AnEmptyPartEndsAnAnnouncement) {
  Crash(2);
  Announce(actors_[0]);
  Must(next_->Announce(actors_[1].id(), {}, At(0)));
  EXPECT_EQ(StateOf(1), "left");
}

TEST_F(Restarted, ARepeatGetsAWindowThatAPeerIsStillAnnouncing) {
  Crash(2);
  Announce(actors_[0], "open");
  Must(next_->Announce(actors_[1].id(), MembershipOf(actors_[1]), At(0)));
  v1::AnnounceRequest request;
  *request.mutable_windows()->mutable_member() = actors_[1].member();
  v1::AnnounceRequest::Window& window = *request.mutable_windows()->add_windows();
  window.set_number(1);
  window.set_name("kv");
  window.set_kind(v1::HANDLE_KIND_MEMFD);
  Must(next_->Announce(actors_[1].id(), request, At(0)));
  EXPECT_TRUE(Must(Repeat(actors_[0]).get()).published());
  EXPECT_EQ(actors_[0].See(ListAllocations).allocations(0).holders_size(), 2);
}

TEST_F(Restarted, ARankIsGivenUpIfTheRepeatOfItsJoinFailsBeforeTheGroupIsKnown) {
  Crash(2);
  Finish(actors_[1], {51});
  v1::JoinRequest repeat = actors_[1].JoinRequest(2);
  repeat.set_key(51);
  const auto joining = actors_[1].Join(repeat, At(0));
  actors_[1].SayOverdue(At(10), 51);
  next_->Expire(At(10));
  EXPECT_THAT(joining.get(), Fails(kDeadlineExceeded, "did not arrive"));
  Announce(actors_[0]);
  EXPECT_EQ(StateOf(1), "left");
}

TEST_F(Restarted, ARankThatWithdrewItsRepeatIsGivenUpHoweverManySetUpsFollow) {
  Crash(2);
  Finish(actors_[1], {51});
  v1::ChannelRequest::Withdraw withdrawal;
  withdrawal.set_kind(v1::ChannelRequest::Withdraw::REPLACE);
  for (uint64_t later = 0; later <= RecentKeys::kRemembered; ++later) {
    withdrawal.set_key(51 + later);
    Must(next_->Serve(HandleWithdraw, actors_[1].id(), withdrawal, At(0)));
  }
  Announce(actors_[0]);
  EXPECT_EQ(StateOf(1), "left");
}

TEST_F(Restarted, AClientMayAnnounceOnlyItsOwnRanksWithTheSecret) {
  Crash(3);
  Announce(actors_[0]);
  v1::AnnounceRequest request = MembershipOf(actors_[1]);
  request.mutable_membership()->mutable_group()->mutable_secret()->front() ^= 1;
  EXPECT_THAT(next_->Announce(actors_[1].id(), request, At(0)),
              Fails(kPermissionDenied, "not this client's"));
  request = MembershipOf(actors_[1]);
  request.mutable_membership()->mutable_group()->set_rank(2);
  EXPECT_THAT(next_->Announce(actors_[1].id(), request, At(0)),
              Fails(kPermissionDenied, "not this client's"));

  // Another uid that has somehow learnt the secret gets a group of its own, or nothing.
  const Actor thief(*next_, 1, {7, ""});
  request = MembershipOf(thief);
  request.mutable_membership()->mutable_group()->mutable_ranks(1)->set_instance(
      thief.process().instance);
  request.mutable_membership()->set_abort(2);
  Must(next_->Announce(thief.id(), request, At(0)));
  Finish(thief);
  EXPECT_EQ(StateOf(1), "unknown");
  EXPECT_EQ(actors_[0].page().abort, 0U);
  Announce(actors_[1]);
  EXPECT_EQ(StateOf(1), "active");
}

TEST_F(Restarted, ARepeatedJoinDoesNotCompleteTheNextGeneration) {
  Crash(2);
  Announce(actors_[1]);
  Must(next_->Serve(HandleLeave, actors_[1].id(), AsRank(actors_[1].member()), At(0)));
  const auto rejoining = actors_[1].Join(actors_[1].JoinRequest(2));
  Finish(actors_[0], {50});
  v1::JoinRequest repeat = actors_[0].JoinRequest(2);
  repeat.set_key(50);
  EXPECT_EQ(Must(actors_[0].Join(repeat).get()).generation(), 1U);
  ASSERT_TRUE(rejoining.pending());

  Must(next_->Serve(HandleLeave, actors_[0].id(), AsRank(actors_[0].member()), At(0)));
  actors_[0].Join(actors_[0].JoinRequest(2));
  EXPECT_EQ(Must(rejoining.get()).generation(), 2U);
}

TEST_F(Restarted, NothingIsRetiredWhileARankIsUnknown) {
  connects_ = {0};
  Crash(2);
  Announce(actors_[0]);
  EXPECT_FALSE(actors_[0].Release(1));
  Must(next_->Serve(HandleLeave, actors_[0].id(), AsRank(actors_[0].member()), At(0)));
  EXPECT_FALSE(actors_[0].Release(1));
  next_->Exited(actors_[1].process(), At(1));
  EXPECT_TRUE(actors_[0].Release(1));
  EXPECT_EQ(actors_[0].See(ListGroups).groups_size(), 0);
}

TEST_F(Restarted, ARankThatTheLedgerLacksIsLost) {
  last_has_exited_ = true;
  Crash(2);
  Announce(actors_[0]);
  EXPECT_TRUE(actors_[0].page().lost.Contains(1));
}

TEST_F(Restarted, ANewLedgerProvesNothing) {
  last_has_exited_ = true;
  Crash(2, /*state_id=*/5);
  Announce(actors_[0]);
  EXPECT_EQ(StateOf(1), "unknown");
}

TEST_F(Restarted, AHalfMadeAnnouncementLeavesTheRankUnknown) {
  Crash(2);
  Announce(actors_[0]);
  Must(next_->Announce(actors_[1].id(), MembershipOf(actors_[1]), At(0)));
  EXPECT_TRUE(next_->Disconnect(actors_[1].id(), At(0)));
  EXPECT_EQ(StateOf(1), "unknown");
  actors_[1].Connect(*next_);
  Announce(actors_[1]);
  EXPECT_EQ(StateOf(1), "active");
}

TEST_F(Restarted, ARendezvousThatOneRankWonIsWonByAllWhoeverComesFirst) {
  Crash(3);
  Announce(actors_[0], "open");
  const auto early = Repeat(actors_[0]);
  Announce(actors_[2], "open");
  EXPECT_TRUE(early.pending());
  Announce(actors_[1], "done");
  EXPECT_TRUE(Must(early.get()).published());
  EXPECT_FALSE(actors_[0].Release(1)) << "rank 2 is about to get it";
  EXPECT_TRUE(Must(Repeat(actors_[2]).get()).published());
  EXPECT_TRUE(actors_[2].Release(1));
  EXPECT_EQ(actors_[0].See(Summarise).descriptors(), 0U);
}

TEST_F(Restarted, ARendezvousThatFailedOnOneRankFailsOnAll) {
  Crash(2);
  Announce(actors_[0], "failed");
  Announce(actors_[1], "open");
  EXPECT_THAT(Repeat(actors_[1]).get(), Fails(kUnavailable, "it failed on rank 0"));
  Publish(actors_, 2);
}

TEST_F(Restarted, AJoinWhoseReplyWasLostGetsItsRankAndOneThatWasGivenUpFreesIt) {
  Crash(4);
  const auto repeat = [&](int rank) {
    Finish(actors_[rank], {uint64_t{50} + rank});
    v1::JoinRequest request = actors_[rank].JoinRequest(4);
    request.set_key(50 + rank);
    return actors_[rank].Join(request);
  };
  const auto early = repeat(1);
  Announce(actors_[0]);
  for (const auto& answer : {early, repeat(2)})
    EXPECT_EQ(Must(answer.get()).secret(), Must(joined_[0].get()).secret());
  Finish(actors_[3]);
  EXPECT_TRUE(actors_[1].page().left.Contains(3));
  EXPECT_EQ(actors_[0].See(ListGroups).groups_size(), 1);
}

class Retention : public ::testing::Test {
 protected:
  static v1::RetainedBuffer Buffer(const std::string& name = "kv") {
    v1::RetainedBuffer buffer;
    buffer.set_name(name);
    buffer.set_device("host");
    buffer.set_bytes(64);
    buffer.set_lifetime_ms(60'000);
    buffer.set_kind(v1::HANDLE_KIND_MEMFD);
    buffer.set_segment_bytes(abi::kStatusPageBytes);
    return buffer;
  }
  absl::Status Keep(const Actor& actor, const v1::RetainedBuffer& buffer = Buffer()) {
    v1::KeepRequest request;
    *request.mutable_buffer() = buffer;
    request.set_ticket(actor.Deposit());
    return registry_.Serve(HandleKeep, actor.id(), request, {});
  }
  static absl::Time At(double seconds) { return absl::UnixEpoch() + absl::Seconds(seconds); }

  std::map<uint64_t, v1::RetainedRecord> stored_;
  Registry registry_{
      {.keep = [this](const v1::RetainedRecord& record, int) { stored_[record.id()] = record; },
       .forget = [this](uint64_t id) { stored_.erase(id); }},
      {.retained_bytes = 2 * abi::kStatusPageBytes}};
};

TEST_F(Retention, HasOneOwnerAndALifetimeThatStartsWhenThatHasExited) {
  const Actor owner(registry_, 0);
  const Actor heir(registry_, 1);
  Must(Keep(owner));
  EXPECT_THAT(registry_.Serve(HandleClaim, heir.id(), Buffer(), {}),
              Fails(kAlreadyExists, "pid 100 owns it"));
  EXPECT_FALSE(Must(registry_.Serve(HandleClaim, Actor(registry_, 2, {7, ""}).id(), Buffer(), {}))
                   .has_buffer());
  EXPECT_EQ(registry_.Expire(At(1000)), absl::InfiniteFuture());
  EXPECT_TRUE(registry_.Disconnect(owner.id(), At(1000), /*may_linger=*/true));
  EXPECT_NE(Must(registry_.Serve(HandleClaim, heir.id(), Buffer(), {})).wait(), "");
  registry_.Exited(owner.process(), At(1001));
  EXPECT_EQ(registry_.Expire(At(1060)), At(1061));
  EXPECT_TRUE(Must(registry_.Serve(HandleClaim, heir.id(), Buffer(), {})).has_buffer());
  registry_.Disconnect(heir.id(), At(2000));
  EXPECT_EQ(stored_.size(), 1U);
  registry_.Expire(At(2060));
  EXPECT_TRUE(stored_.empty());
}

TEST_F(Retention, CountsTowardsTheQuotaByItsRealSize) {
  const Actor actor(registry_, 0);
  v1::RetainedBuffer understated = Buffer();
  understated.set_segment_bytes(64);
  EXPECT_THAT(Keep(actor, understated), Fails(kInvalidArgument, "not a sealed memfd of 64 bytes"));
  Must(Keep(actor, Buffer("a")));
  Must(Keep(actor, Buffer("b")));
  Must(Keep(actor, Buffer("b")));
  EXPECT_THAT(Keep(actor, Buffer("c")),
              Fails(kResourceExhausted,
                    "quota of 8 KiB; give some up, or raise symmd's max-retained-bytes"));
  Must(Keep(Actor(registry_, 1, {7, ""}), Buffer("c")));
}

TEST_F(Retention, IsRestoredWithItsOwnerOrItsRemainingLifetime) {
  const Actor alive(registry_, 0);
  const Actor dead(registry_, 1);
  Must(Keep(alive, Buffer("a")));
  Must(Keep(dead, Buffer("b")));
  registry_.Disconnect(dead.id(), At(10));
  registry_.Close();
  ASSERT_EQ(stored_.size(), 2U);

  Registry next({}, {}, {.absent = {alive.process()}});
  const auto memory = [] { return Must(CreateSealedMemory("retained", abi::kStatusPageBytes)); };
  for (const auto& [id, record] : stored_) Must(next.Restore(record, memory(), At(30)));
  EXPECT_EQ(next.Expire(At(30)), At(70));
  const Actor heir(next, 2);
  EXPECT_NE(Must(next.Serve(HandleClaim, heir.id(), Buffer("a"), {})).wait(), "");
  next.Exited(alive.process(), At(31));
  EXPECT_TRUE(Must(next.Serve(HandleClaim, heir.id(), Buffer("a"), {})).has_buffer());

  stored_.begin()->second.set_format(2);
  EXPECT_THAT(next.Restore(stored_.begin()->second, memory(), At(31)),
              Fails(kUnimplemented, "format 2"));
}

}  // namespace
}  // namespace symm::daemon

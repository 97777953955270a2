// Which launches meet in the core.

#include "tests/daemon/harness.h"

namespace symm::daemon {
namespace {

using test::Fails;
using test::Must;

class Launches : public Core {
 protected:
  static Answer<v1::JoinReply> JoinFrom(const std::string& launch, const Actor& actor,
                                        bool may_replace = false) {
    v1::JoinRequest request = actor.JoinRequest(2);
    request.set_launch(launch);
    request.set_may_replace(may_replace);
    return actor.Join(request, At(0));
  }

  // Rank 0 of a group of launch "a", whose rank 1 has died.
  Actor Survivor() {
    Actor survivor(registry_, 0);
    const Actor victim(registry_, 1);
    JoinFrom("a", survivor);
    survivor.set_group(Must(JoinFrom("a", victim).get()).group_id());
    registry_.Disconnect(victim.id(), At(0));
    return survivor;
  }

  static Answer<v1::JoinReply> Replace(const Actor& survivor) {
    v1::JoinRequest request = survivor.JoinRequest(2);
    *request.mutable_succession()->mutable_member() = survivor.member();
    return survivor.Join(request, At(0));
  }
};

TEST_F(Launches, UseOneNameSideBySideAndAreAllListed) {
  const std::array<std::string, 3> launches = {"a", "b", ""};
  std::vector<Actor> actors;
  std::vector<Answer<v1::JoinReply>> answers;
  for (const int rank : {0, 1}) {
    for (const std::string& launch : launches)
      answers.push_back(JoinFrom(launch, actors.emplace_back(registry_, rank)));
  }
  for (size_t i = 0; i < launches.size(); ++i) {
    const v1::JoinReply joined = Must(answers[i].get());
    EXPECT_EQ(joined.ranks(1).instance(), actors[i + launches.size()].process().instance);
    EXPECT_EQ(actors[0].See(ListGroups).groups(static_cast<int>(i)).launch(), launches[i]);
  }
  v1::Selector selector;
  selector.set_name("tp");
  EXPECT_THAT(registry_.Serve(HandleAbortGroup, actors[0].id(), selector, At(0)),
              Fails(absl::StatusCode::kInvalidArgument, "give its ID"));
}

TEST_F(Launches, ThatMissEachOtherAreToldWhy) {
  const Actor first(registry_, 0);
  const Actor second(registry_, 1);
  const std::array answers = {JoinFrom("a", first), JoinFrom("b", second, true)};
  for (const Actor* actor : {&first, &second}) actor->SayOverdue(At(10));
  registry_.Expire(At(10));
  for (const auto& answer : answers)
    EXPECT_THAT(answer.get(), Fails(absl::StatusCode::kDeadlineExceeded, "another launch"));
}

TEST_F(Launches, MeetUnderAJobKey) {
  const Actor first(registry_, 0, {0, "key"});
  const Actor second(registry_, 1, {0, "key"});
  JoinFrom("a", first);
  EXPECT_TRUE(JoinFrom("b", second).get().ok());
}

TEST_F(Launches, AReplacementMayComeFromAnotherBeforeOrAfterItIsAskedFor) {
  for (const bool early : {false, true}) {
    const Actor survivor = Survivor();
    const Actor newcomer(registry_, 1);
    if (!early) Replace(survivor);
    const auto joined = JoinFrom("b", newcomer, /*may_replace=*/true);
    if (early) Replace(survivor);
    EXPECT_EQ(Must(joined.get()).launch(), "a");
    for (const Actor* actor : {&survivor, &newcomer}) registry_.Disconnect(actor->id(), At(0));
  }
}

TEST_F(Launches, AWholeRelaunchIsNoReplacement) {
  const Actor survivor = Survivor();
  const auto replacing = Replace(survivor);
  const Actor second(registry_, 1);
  const Actor first(registry_, 0);
  const auto joined = JoinFrom("b", second);
  JoinFrom("b", first);
  EXPECT_EQ(Must(joined.get()).launch(), "b");
  EXPECT_TRUE(replacing.pending());
}

}  // namespace
}  // namespace symm::daemon

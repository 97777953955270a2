// Who can reach what: users, job keys, the administrator, and the daemon itself.

#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <list>

#include "tests/isolation/rig.h"

namespace symm::test {
namespace {

struct Identity {
  uid_t uid;
  std::string job_key;
};

class Access : public ::testing::Test {
 protected:
  Child& StartRank(const Identity& who, int rank, std::vector<std::string> steps) {
    Environment environment = node_.environment();
    environment.insert({{"RANK", std::to_string(rank)},
                        {"WORLD_SIZE", "2"},
                        {"SYMM_GROUP", "tp"},
                        {"SYMM_JOB_KEY", who.job_key}});
    steps.insert(steps.begin(), {Program("member_program"), "-1"});
    return ranks_.emplace_back(Under(who.uid, steps), environment);
  }

  Outcome Ctl(const Identity& who, std::vector<std::string> arguments) const {
    return node_.Ctl(who.uid, std::move(arguments), {{"SYMM_JOB_KEY", who.job_key}});
  }

  bool Shows(const Identity& who, const char* listing, const std::string& text) const {
    return Eventually([&] { return Ctl(who, {listing}).output.find(text) != std::string::npos; });
  }

  void ExpectProcessesApart(const Identity& owner, const Identity& stranger) {
    Child watch(
        Under(stranger.uid, {Program("symmctl"), "--runtime-dir", node_.daemon().dir(), "watch"}),
        {{"SYMM_JOB_KEY", stranger.job_key}});
    ASSERT_TRUE(watch.Prints("watching"));
    Child& first = StartRank(owner, 0, {"join", "hold", "window"});
    ASSERT_TRUE(Shows(owner, "groups", "joining 0"));
    EXPECT_THAT(Ctl(stranger, {"abort", "tp"}).errors, HasSubstr("there is no group"));

    // The rank that is missing joins, and waits in a group of its own.
    Child& intruder = StartRank(stranger, 1, {"join"});
    ASSERT_TRUE(Shows(stranger, "groups", "joining 1"));
    Child& second = StartRank(owner, 1, {"join", "window"});
    ASSERT_TRUE(first.Prints("holding") && Shows(owner, "allocations", "kv"));
    EXPECT_EQ(Ctl(stranger, {"abort", "tp"}).exit_code, 0);
    EXPECT_TRUE(intruder.Prints("aborted")) << intruder.output();

    for (const char* listing : {"groups", "allocations", "clients"}) {
      const std::string shown = Ctl(stranger, {listing, "--json"}).output;
      EXPECT_THAT(shown, Not(HasSubstr("\"kv\""))) << listing;
      EXPECT_THAT(shown, Not(HasSubstr("\"pid\": " + std::to_string(first.pid())))) << listing;
    }
    EXPECT_THAT(Ctl(owner, {"groups", "--json"}).output,
                HasSubstr("\"pid\": " + std::to_string(first.pid())));
    EXPECT_TRUE(watch.Prints("did not form"));
    EXPECT_THAT(watch.output(), Not(HasSubstr("formed with")));

    first.Signal(SIGUSR1);
    for (const Child* rank : {&first, &second}) EXPECT_TRUE(rank->Prints("window: unicast"));
  }

  // The stranger knows every name and number.
  void ExpectRequestsApart(const Identity& owner, const Identity& stranger) const {
    const UniqueFd page = NewPage();
    const auto link = Must(node_.Open(owner.uid, owner.job_key));
    const v1::JoinReply group = Must(link->Join(JoinRequest(*link, page, "tp")));
    const v1::RendezvousRequest offer = OfferRequest(*link, page, group, 0);
    Must(link->Rendezvous(offer));
    const v1::KeepRequest kept = KeepRequest(*link, page, "weights");
    Must(link->KeepRetained(kept));
    v1::ChannelRequest::Fetch segment;
    segment.set_group_id(group.group_id());
    segment.add_items();
    v1::ChannelRequest::Fetch retained;
    retained.set_retained("weights");
    v1::Selector by_id;
    by_id.set_id(group.group_id());

    const auto other = Must(node_.Open(stranger.uid, stranger.job_key));
    const auto not_held = Fails(kNotFound, "does not hold rank 0");
    EXPECT_THAT(other->Fetch(segment), not_held);
    EXPECT_THAT(other->Abort(offer.member()), not_held);
    EXPECT_THAT(other->Leave(offer.member()), not_held);
    EXPECT_THAT(other->Rendezvous(OfferRequest(*other, page, group, 1)), not_held);
    EXPECT_THAT(other->AbortGroup(by_id), Fails(kNotFound, "there is no group"));
    EXPECT_FALSE(other->Fetch(retained).ok());
    EXPECT_FALSE(Must(other->ClaimRetained(kept.buffer())).has_buffer());
    EXPECT_THAT(other->DropRetained(by_id), Fails(kNotFound, "there is no retained buffer"));
    EXPECT_EQ(Must(other->ListRetained()).buffers_size(), 0);
    v1::JoinRequest stolen = JoinRequest(*other, page, "tp");
    stolen.set_status_page_ticket(Must(link->Deposit(page.get())));
    EXPECT_THAT(other->Join(stolen), Fails(kInvalidArgument, "no descriptor is on deposit"));

    EXPECT_TRUE(link->Fetch(segment).ok());
    EXPECT_TRUE(link->Fetch(retained).ok());
    EXPECT_EQ(Must(link->ListGroups()).groups(0).state(), "active");
  }

  SharedNode node_;
  std::list<Child> ranks_;
};

TEST_F(Access, AnotherUsersProcessesCannotSeeJoinOrAbortAGroup) {
  SYMM_REQUIRE_OTHER_USERS();
  ExpectProcessesApart({kAlice, "key"}, {kBob, "key"});
}

TEST_F(Access, AnotherJobsProcessesCannotSeeJoinOrAbortAGroup) {
  ExpectProcessesApart({geteuid(), "key"}, {geteuid(), ""});
}

TEST_F(Access, AnotherUserGetsNoDescriptorEvenAsRoot) {
  SYMM_REQUIRE_OTHER_USERS();
  ExpectRequestsApart({kAlice, ""}, {kBob, ""});
  ExpectRequestsApart({kBob, "key"}, {0, "key"});
}

TEST_F(Access, AnotherJobGetsNoDescriptor) {
  ExpectRequestsApart({geteuid(), "key"}, {geteuid(), "key2"});
}

TEST_F(Access, TheAdminSocketReachesEveryJobAndIsClosedToUsers) {
  SYMM_REQUIRE_OTHER_USERS();
  const Child& alices = StartRank({kAlice, "key"}, 0, {"join"});
  ASSERT_TRUE(Shows({kAlice, "key"}, "groups", "joining 0"));
  const Outcome refused = node_.Ctl(kBob, {"--admin", "abort", "tp"});
  EXPECT_EQ(refused.exit_code, 1);
  EXPECT_THAT(refused.errors, HasSubstr("Permission denied"));

  EXPECT_THAT(node_.Ctl(0, {"groups"}).output, Not(HasSubstr("joining")));
  const Group bobs = node_.Connect(kBob).Join({.name = "dp", .device = kHost});
  EXPECT_THAT(node_.Ctl(0, {"--admin", "groups"}).output,
              ::testing::AllOf(HasSubstr(std::to_string(kAlice)), HasSubstr(std::to_string(kBob))));
  EXPECT_EQ(node_.Ctl(0, {"--admin", "abort", "tp"}).exit_code, 0);
  EXPECT_TRUE(alices.Prints("aborted")) << alices.output();
}

TEST(PrivateAccess, IsRefusedToOtherUsersThoughTheyReachTheSockets) {
  SYMM_REQUIRE_OTHER_USERS();
  SharedNode node({"--private"});
  EXPECT_THAT(node.Ctl(kAlice, {"status"}).errors, HasSubstr("this symmd is private to uid 0"));
  EXPECT_TRUE(IsHungUp(node.Dial(kGrpcSocket, kAlice).get()));
  EXPECT_EQ(node.TryAJob(), "");
}

// Bob runs a daemon, and Alice is pointed at it.
TEST(Trust, AClientUsesAnotherUsersDaemonOnlyIfRootOrItsOwnUserChoseIt) {
  SYMM_REQUIRE_OTHER_USERS();
  const TempDir parent;
  const std::string dir = parent.path() + "/symm";
  ASSERT_EQ(chmod(parent.path().c_str(), 01777), 0);
  const Child daemon(Under(kBob, {Program("symmd"), "--runtime-dir", dir, "--log-level", "debug"}));
  ASSERT_TRUE(Eventually([&] { return daemon.errors().find("is serving") != std::string::npos; }));
  const auto errors = [&](const std::string& where, Environment environment = {}) {
    return RunToEnd(Under(kAlice, {Program("symmctl"), "--runtime-dir", where, "status"}),
                    std::move(environment))
        .errors;
  };
  const auto distrusted =
      HasSubstr("belong to uid 61002, which this client has no reason to trust");

  ASSERT_EQ(chmod(dir.c_str(), 0755), 0);
  EXPECT_THAT(errors(dir), distrusted) << "anybody could have made the directory";
  EXPECT_THAT(daemon.errors(), Not(HasSubstr(" connected"))) << "so it was sent no job key";
  EXPECT_EQ(errors(dir, {{"SYMM_DAEMON_UID", "61002"}}), "");

  ASSERT_EQ(chmod(parent.path().c_str(), 0755), 0);
  EXPECT_EQ(errors(dir), "") << "only root could have given it to Bob";
  EXPECT_THAT(errors(dir, {{"SYMM_DAEMON_UID", "0"}}), distrusted);

  const TempDir open;
  ASSERT_EQ(chmod(open.path().c_str(), 01777), 0);
  std::filesystem::create_directory_symlink(dir, open.path() + "/link");
  EXPECT_THAT(errors(open.path() + "/link"), distrusted) << "anybody could have made the link";
  ASSERT_EQ(chmod(dir.c_str(), 0777), 0);
  EXPECT_THAT(errors(dir), distrusted) << "anybody could have replaced the sockets";
}

}  // namespace
}  // namespace symm::test

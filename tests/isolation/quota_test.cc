// Alice meets a limit and is told which. Bob does not notice.

#include "tests/isolation/rig.h"

namespace symm::test {
namespace {

using ::testing::AllOf;

auto IsOverQuota(const std::string& held, const std::string& setting) {
  return AllOf(HasSubstr("uid 61001 has " + held), HasSubstr("raise symmd's " + setting));
}

class Quota : public ::testing::Test {
 protected:
  void SetUp() override { SYMM_REQUIRE_OTHER_USERS(); }
};

TEST_F(Quota, OfConnectionsCountsChannelsThatHaveSaidNothing) {
  SharedNode node({"--max-connections", "4"});
  std::vector<UniqueFd> silent(4);
  for (UniqueFd& socket : silent) socket = node.Dial(kChannelSocket, kAlice);
  EXPECT_THAT(node.Ctl(kAlice, {"status"}).errors, IsOverQuota("4 connections", "max-connections"));
  EXPECT_EQ(node.TryAJob(kBob), "");
  silent.pop_back();
  EXPECT_TRUE(Eventually([&] { return node.Open(kAlice).ok(); }));
}

TEST_F(Quota, OfConnectionsCountsGrpcSocketsThatHaveSaidNothing) {
  SharedNode node({"--max-connections", "4"});
  const pid_t daemon = node.daemon().process().pid();
  const size_t before = CountDescriptors(daemon);
  std::vector<UniqueFd> silent(500);
  for (UniqueFd& socket : silent) socket = node.Dial(kGrpcSocket, kAlice);
  EXPECT_TRUE(IsHungUp(silent.back().get()));
  EXPECT_LT(CountDescriptors(daemon), before + 100);
  EXPECT_THAT(node.Ctl(kAlice, {"status"}).errors,
              IsOverQuota("20 gRPC connections", "max-connections"));
  EXPECT_EQ(node.TryAJob(kBob), "");
  silent.clear();
  EXPECT_TRUE(Eventually([&] { return node.Open(kAlice).ok(); }));
}

TEST_F(Quota, OfGroupsCoversAllOfAUsersJobs) {
  SharedNode node({"--max-groups", "2"});
  const UniqueFd page = NewPage();
  const auto other_job = Must(node.Open(kAlice, "key"));
  Must(other_job->Join(JoinRequest(*other_job, page, "a")));
  const Client alice = node.Connect(kAlice);
  std::optional<Group> second = alice.Join({.name = "b", .device = kHost});
  const auto third = [&] { alice.Join({.name = "c", .device = kHost}); };
  EXPECT_THAT(Said(third), IsOverQuota("2 groups", "max-groups"));
  EXPECT_EQ(node.TryAJob(kBob), "");
  second.reset();
  EXPECT_EQ(Said(third), "SYMM_OK");
}

TEST_F(Quota, OfRanksAndOfWindows) {
  SharedNode node({"--max-ranks", "2", "--max-windows", "8"});
  const Client alice = node.Connect(kAlice);
  const Group first = alice.Join({.name = "a", .device = kHost});
  const Group second = alice.Join({.name = "b", .device = kHost});
  EXPECT_THAT(Said([&] { alice.Join({.name = "c", .device = kHost}); }),
              IsOverQuota("2 ranks", "max-ranks"));
  std::vector<Window> windows;
  EXPECT_THAT(Said([&] {
                while (windows.size() < 10) windows.push_back(first.Allocate(64));
              }),
              IsOverQuota("8 windows", "max-windows"));
  EXPECT_EQ(node.TryAJob(kBob), "");
}

TEST_F(Quota, OfDescriptors) {
  SharedNode node({"--max-descriptors", "16"});
  const UniqueFd page = NewPage();
  auto hoarder = Must(node.Open(kAlice));
  Must(hoarder->Deposit(std::vector(16, page.get())));
  EXPECT_THAT(node.TryAJob(kAlice), IsOverQuota("16 descriptors", "max-descriptors"));
  EXPECT_EQ(node.TryAJob(kBob), "");
  hoarder.reset();
  EXPECT_TRUE(Eventually([&] { return node.TryAJob(kAlice).empty(); }));
}

TEST_F(Quota, OfRetainedBytesAndBuffersOutlivesTheClient) {
  SharedNode node({"--max-retained-bytes", "8M", "--max-retained-buffers", "2"});
  const auto retain = [&](uid_t uid, const char* name, uint64_t mebibytes) {
    return Said([&] { node.Connect(uid).AllocateRetained(kHost, name, mebibytes << 20); });
  };
  EXPECT_EQ(retain(kAlice, "a", 4), "SYMM_OK");
  EXPECT_THAT(retain(kAlice, "b", 6), IsOverQuota("4 MiB retained", "max-retained-bytes"));
  EXPECT_EQ(retain(kAlice, "b", 2), "SYMM_OK");
  EXPECT_THAT(retain(kAlice, "c", 2), IsOverQuota("2 retained buffers", "max-retained-buffers"));
  EXPECT_EQ(retain(kBob, "a", 8), "SYMM_OK");
}

TEST(Limits, OnNamesAndRequestsAreKeptByTheDaemonItself) {
  SharedNode node;
  const UniqueFd page = NewPage();
  const auto link = Must(node.Open());
  const auto join = [&](const std::string& name) {
    return link->Join(JoinRequest(*link, page, name));
  };
  EXPECT_TRUE(join(std::string(kMaxNameBytes, 'x')).ok());
  for (const std::string& name : {std::string(kMaxNameBytes + 1, 'x'), std::string("a\nb")}) {
    EXPECT_THAT(join(name), Fails(kInvalidArgument, "use 1 to 255 printable ASCII characters"));
    EXPECT_THAT(node.Open(geteuid(), name), Fails(kInvalidArgument, "the job key is not valid"));
  }
  EXPECT_THAT(join(std::string(300 << 10, 'x')), Fails(kResourceExhausted, "larger than max"));
  EXPECT_TRUE(join("after").ok());
}

}  // namespace
}  // namespace symm::test

// Clients that misuse the handle channel, or the memory that they send through it.

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <random>
#include <thread>

#include "platform/process.h"
#include "proto/abi/status_page.h"
#include "tests/isolation/rig.h"

namespace symm::test {
namespace {

class BadChannel : public ::testing::Test {
 protected:
  RawChannel Greeted() const {
    RawChannel channel = node_.Channel();
    Must(channel.Ask(RawChannel::Hello()));
    return channel;
  }

  // The daemon works, and comes to hold nothing more than it did at first.
  void TearDown() override {
    EXPECT_EQ(node_.TryAJob(), "");
    EXPECT_TRUE(Eventually([&] { return CountDescriptors(pid_) <= baseline_; }));
  }

  SharedNode node_;
  const pid_t pid_ = node_.daemon().process().pid();
  const Group bystander_ = node_.Connect(geteuid()).Join({.name = "bystander", .device = kHost});
  const size_t baseline_ = CountDescriptors(pid_);
  std::vector<UniqueFd> far_ends_;
};

TEST_F(BadChannel, ADescriptorOfTheWrongKindEndsTheConnection) {
  const Pipe pipe = Must(OpenPipe());
  const UniqueFd page = NewPage();
  const std::array others = {UniqueFd(eventfd(0, EFD_CLOEXEC)), node_.Dial(kChannelSocket),
                             UniqueFd(open("/dev/null", O_RDWR | O_CLOEXEC)),
                             UniqueFd(open("/", O_PATH | O_CLOEXEC))};
  std::vector<int> wrong = {pipe.read_end.get()};
  for (const UniqueFd& each : others) wrong.push_back(each.get());
  for (const int fd : wrong) {
    const RawChannel channel = Greeted();
    EXPECT_THAT(channel.Ask(RawChannel::Deposit(), {page.get(), fd}),
                Fails(kInvalidArgument, "neither a memfd nor a handle of NVIDIA's driver"));
    EXPECT_TRUE(IsHungUp(channel.fd()));
    if (!OpenPidFd(getpid()).valid()) continue;
    EXPECT_THAT(node_.Channel().Ask(RawChannel::Hello(), {fd}),
                Fails(kInvalidArgument, "may carry is a pidfd"));
  }
}

TEST_F(BadChannel, HostMemoryMustBeSealedAndAsLargeAsItIsSaidToBe) {
  const auto link = Must(node_.Open());
  const UniqueFd page = NewPage();
  const v1::JoinReply group = Must(link->Join(JoinRequest(*link, page, "tp")));
  const UniqueFd unsealed(memfd_create("unsealed", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(unsealed.get(), abi::kStatusPageBytes), 0);
  const UniqueFd small = Must(CreateSealedMemory("small", 64));
  const auto refused = Fails(kInvalidArgument, "not a sealed memfd of");
  for (const UniqueFd* memory : {&unsealed, &small}) {
    EXPECT_THAT(link->Join(JoinRequest(*link, *memory, "other")), refused);
    EXPECT_THAT(link->Rendezvous(OfferRequest(*link, *memory, group, 0)), refused);
    EXPECT_THAT(link->KeepRetained(KeepRequest(*link, *memory, "weights")), refused);
  }
  link->HangUp(/*farewell=*/true);
}

TEST_F(BadChannel, ALingeringSocketStopsNothingWhereverItIsPut) {
  const UniqueFd page = NewPage();
  const std::string deposit = RawChannel::Deposit().SerializeAsString();
  const std::vector<std::function<void(int, int)>> ways = {
      [&](int to, int fd) { SendAnyhow(to, deposit, {fd}); },
      [&](int to, int fd) { SendAnyhow(to, "", {fd}); },
      [&](int to, int fd) { SendAnyhow(to, std::string(2 * kMaxPacketBytes, 'x'), {fd}); },
      // In a packet that is never read.
      [&](int to, int fd) { SendAnyhow(to, "\xff", {}), SendAnyhow(to, deposit, {fd}); },
      // Past those that the daemon has room for.
      [&](int to, int fd) {
        std::vector<int> fds(kMaxPacketDescriptors, page.get());
        fds.push_back(fd);
        SendAnyhow(to, deposit, fds);
      }};
  for (const auto& way : ways) {
    const RawChannel channel = Greeted();
    node_.WhileStopped([&] { way(channel.fd(), LingeringSocket(far_ends_).get()); });
    EXPECT_THAT(channel.Read(), Not(Fails(kUnknown, "no reply")));
  }
  const UniqueFd grpc = node_.Dial(kGrpcSocket);
  node_.WhileStopped([&] { SendAnyhow(grpc.get(), "P", {LingeringSocket(far_ends_).get()}); });
}

TEST(RefusedConnection, CannotStopTheDaemonWithALingeringSocket) {
  SharedNode node({"--max-connections", "1"});
  const auto link = Must(node.Open());
  const UniqueFd page = NewPage();
  std::vector<UniqueFd> far_ends;
  RawChannel second{UniqueFd()};
  node.WhileStopped([&] {
    second = node.Channel();
    SendAnyhow(second.fd(), "x", {LingeringSocket(far_ends).get()});
  });
  EXPECT_THAT(second.Read(), Fails(kResourceExhausted, "max-connections"));
  EXPECT_TRUE(link->Deposit(page.get()).ok());
}

TEST_F(BadChannel, AClientThatNeverReadsIsDropped) {
  const RawChannel channel = Greeted();
  int sent = 0;
  while (sent < 100'000 && channel.Send(RawChannel::Deposit()).ok()) ++sent;
  EXPECT_TRUE(IsHungUp(channel.fd()));
}

TEST_F(BadChannel, AFloodOfConnectionsAndRubbishDoesNotStopAJobOrFillTheLog) {
  std::atomic<int> floods = 0;
  std::jthread flood([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++floods) {
      const RawChannel channel(Must(
          Connect(node_.daemon().dir(), kChannelSocket, SOCK_SEQPACKET, absl::InfiniteFuture())));
      SendAnyhow(channel.fd(), "\x12\x03\x12\x01\xff", {});  // A job key that is not UTF-8.
      channel.Read().IgnoreError();
    }
  });
  while (floods < 2000) ASSERT_EQ(node_.TryAJob(), "");
  flood = {};
  const std::string log = node_.daemon().process().errors();
  size_t complaints = 0;
  for (size_t at = 0; (at = log.find("hung up on", at)) != std::string::npos; ++at) ++complaints;
  EXPECT_THAT(complaints, ::testing::AllOf(::testing::Gt(0U), ::testing::Lt(500U)));
  EXPECT_THAT(log, Not(HasSubstr("UTF-8")));
}

TEST_F(BadChannel, ScribblingOnAStatusPageSpoilsNoListing) {
  const auto link = Must(node_.Open());
  const UniqueFd page = NewPage();
  const SharedMapping mapping = Must(SharedMapping::Map(page.get(), abi::kStatusPageBytes));
  Must(link->Join(JoinRequest(*link, page, "tp")));
  std::mt19937_64 random(1);
  for (int round = 0; round < 500; ++round) {
    for (uint64_t& word : std::span(static_cast<uint64_t*>(mapping.data()), 512)) {
      word = random() >> (random() % 64);
    }
    static_cast<abi::StatusPage*>(mapping.data())->failure.cause = abi::Cause(round % 8);
    ASSERT_EQ(Must(link->ListGroups("tp")).groups_size(), 1);
  }
  EXPECT_NE(ftruncate(page.get(), 0), 0) << "the daemon's next access would fault";
  EXPECT_EQ(fallocate(page.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096), 0);
  EXPECT_EQ(node_.Ctl(geteuid(), {"groups", "tp"}).exit_code, 0);
  EXPECT_EQ(Must(link->ListGroups("bystander")).groups(0).state(), "active");
  link->HangUp(/*farewell=*/true);
}

}  // namespace
}  // namespace symm::test

// Descriptors that are slow to close, or that stay in flight. The channel's server runs on the
// test's own thread, and only what other threads close counts as closed.

#include <sys/stat.h>

#include <latch>
#include <thread>

#include "daemon/core/inspect/listing.h"
#include "daemon/rpc/channel_server.h"
#include "platform/process.h"
#include "tests/isolation/rig.h"

namespace {

// Sees each descriptor that this program's own code is about to close.
std::atomic<std::function<void(int)>*> before_close = nullptr;

}  // namespace

// The linker's --wrap gives these their names.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" int __real_close(int fd);
extern "C" int __wrap_close(int fd) {
  if (const auto* observe = before_close.load()) (*observe)(fd);
  return __real_close(fd);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace symm::test {
namespace {

ino_t InodeOf(int fd) {
  struct stat file{};
  fstat(fd, &file);
  return file.st_ino;
}

class Reclaiming : public ::testing::Test {
 protected:
  void SetUp() override { before_close = &observer_; }
  void TearDown() override {
    before_close = nullptr;
    release_.count_down();
  }

  RawChannel Dial(uid_t uid = geteuid()) {
    const ScopedUid as(uid);
    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends);
    server_.Adopt(UniqueFd(ends[1]), daemon::Listener::kChannel);
    return RawChannel(UniqueFd(ends[0]));
  }

  void Serve() {
    server_.Tend(now_ += absl::Seconds(1));
    loop_.Poll(absl::ZeroDuration());
  }

  absl::StatusOr<v1::ChannelReply> Ask(const RawChannel& channel, const v1::ChannelRequest& request,
                                       const std::vector<int>& fds = {}) {
    channel.Send(request, fds).IgnoreError();
    Serve();
    return channel.Read();
  }

  absl::Status Greet(uid_t uid = geteuid()) { return Ask(Dial(uid), RawChannel::Hello()).status(); }

  // Whether what a client leaves on deposit is closed once it has gone.
  bool Reclaims(uid_t uid = geteuid()) {
    const UniqueFd page = NewPage();
    watched_ = InodeOf(page.get());
    {
      const RawChannel channel = Dial(uid);
      Must(Ask(channel, RawChannel::Hello()));
      Must(Ask(channel, RawChannel::Deposit(), {page.get()}));
    }
    Serve();
    return Eventually([&] { return watched_ == 0; });
  }

  void BeforeClose(int fd) {
    if (std::this_thread::get_id() == test_thread_) return;
    ino_t inode = InodeOf(fd);
    if (inode == slow_) {
      stuck_ = true;
      release_.wait();
    }
    watched_.compare_exchange_strong(inode, 0);
  }

  std::atomic<ino_t> slow_ = 0;
  std::atomic<ino_t> watched_ = 0;
  std::atomic<bool> stuck_ = false;
  std::latch release_{1};
  const std::thread::id test_thread_ = std::this_thread::get_id();
  std::function<void(int)> observer_ = [this](int fd) { BeforeClose(fd); };

  absl::Time now_ = absl::UnixEpoch();
  const TempDir dir_;
  const daemon::Quotas quotas_{.connections = 3};
  daemon::EventLoop loop_;
  std::unique_ptr<daemon::StateFile> state_file_ = Must(daemon::StateFile::Open(dir_.path()));
  daemon::Closer closer_;
  daemon::Gate gate_{quotas_, std::nullopt};
  daemon::Registry registry_{
      {.dispose = [this](std::vector<UniqueFd> fds) { closer_.Add(std::move(fds)); }}, quotas_};
  daemon::ChannelServer server_{registry_, loop_, *state_file_, closer_, gate_};
};

TEST_F(Reclaiming, ADeadClientsMemoryHoldsUpNoRequestAndNobodyElsesMemory) {
  const UniqueFd memory = NewPage();
  slow_ = InodeOf(memory.get());
  {
    const RawChannel dying = Dial();
    Must(Ask(dying, RawChannel::Hello()));
    Must(Ask(dying, RawChannel::Deposit(), {memory.get()}));
  }
  Serve();
  ASSERT_TRUE(Eventually([&] { return stuck_.load(); }));
  EXPECT_EQ(Must(registry_.List(daemon::kDaemon, now_, daemon::Summarise)).clients(), 0U);
  EXPECT_TRUE(Reclaims());
}

TEST_F(Reclaiming, ADescriptorThatNeverClosesUsesUpOnlyItsSendersConnections) {
  SYMM_REQUIRE_OTHER_USERS();
  const Pipe pipe = Must(OpenPipe());
  slow_ = InodeOf(pipe.read_end.get());
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(Ask(Dial(kAlice), RawChannel::Deposit(), {pipe.read_end.get()}),
                Fails(kInvalidArgument, "neither a memfd"));
  }
  EXPECT_THAT(Greet(kAlice), Fails(kResourceExhausted, "uid 61001 has 3 connections"));
  for (int i = 0; i < 10; ++i) {
    EXPECT_TRUE(Eventually([&] { return Greet(kBob).ok(); }));
  }
  EXPECT_TRUE(Reclaims(0));
}

TEST_F(Reclaiming, DescriptorsLeftUnreadAreLimitedAndCountAsAConnection) {
  const UniqueFd page = NewPage();
  std::optional<RawChannel> hoarder = Dial();
  const daemon::ClientId client = Must(Ask(*hoarder, RawChannel::Hello())).client_id();
  const uint64_t ticket = Must(Ask(*hoarder, RawChannel::Deposit(), {page.get()})).tickets(0);
  Must(registry_.Serve(daemon::HandleKeep, client, KeepRequest(ticket, "weights"), now_));
  v1::ChannelRequest request;
  request.mutable_fetch()->set_retained("weights");
  EXPECT_TRUE(Ask(*hoarder, request).ok());

  Must(hoarder->Send(request));
  Serve();
  EXPECT_TRUE(Ask(*hoarder, request).ok()) << "the reply to the first of these two";
  EXPECT_THAT(hoarder->Read(), Fails(kResourceExhausted, "have not been read"));

  Must(hoarder->Send(request));
  Serve();
  request.mutable_farewell();
  Must(hoarder->Send(request));
  Serve();
  EXPECT_TRUE(IsHungUp(hoarder->fd()));
  const std::array others = {Dial(), Dial()};
  EXPECT_THAT(Greet(), Fails(kResourceExhausted, "has 3 connections"));
  hoarder.reset();
  EXPECT_TRUE(Eventually([&] { return Greet().ok(); }));
}

}  // namespace
}  // namespace symm::test

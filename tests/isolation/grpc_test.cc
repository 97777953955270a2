// Clients that misuse the gRPC socket.

#include <absl/time/clock.h>
#include <poll.h>

#include <filesystem>
#include <thread>

#include "daemon/rpc/grpc/fair_queue.h"
#include "daemon/rpc/grpc/stream_meter.h"
#include "tests/isolation/http2.h"
#include "tests/isolation/rig.h"

namespace symm::test {
namespace {

constexpr const char* kJoin = "/symm.v1.Daemon/Join";

// False if the daemon hangs up first.
bool Write(const UniqueFd& socket, std::string_view bytes) {
  while (!bytes.empty() && WaitFor(socket.get(), POLLOUT, absl::Now() + absl::Seconds(20))) {
    const ssize_t sent = send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return false;
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return bytes.empty();
}

// 64 calls and 1 MiB for each uid.
class BadGrpc : public ::testing::Test {
 protected:
  UniqueFd Dial() const {
    UniqueFd socket = node_.Dial(kGrpcSocket, offender_);
    Write(socket, http2::Preface());
    return socket;
  }

  bool Logs(const std::string& text) {
    return Eventually(
        [&] { return node_.daemon().process().errors().find(text) != std::string::npos; });
  }

  // Without root there is only one uid, which shares the offender's limits.
  void ExpectOthersUnharmed() const {
    if (offender_ != geteuid()) {
      EXPECT_EQ(node_.TryAJob(), "");
    }
  }

  const uid_t offender_ = ObstacleToOtherUsers().empty() ? kAlice : geteuid();
  SharedNode node_{{"--max-connections", "16", "--max-ranks", "24", "--log-level", "debug"}};
};

TEST_F(BadGrpc, RubbishEndsTheConnection) {
  const UniqueFd socket = node_.Dial(kGrpcSocket, offender_);
  Write(socket, "GET / HTTP/1.1\r\n\r\n");
  EXPECT_TRUE(IsHungUp(socket.get()));
  EXPECT_EQ(node_.TryAJob(), "");
}

// gRPC itself would read all of it before it looked at the size.
TEST_F(BadGrpc, AHugeRequestIsCutOff) {
  const auto link = Must(node_.Open(offender_));
  auto call = std::async(std::launch::async,
                         [&] { return link->ListGroups(std::string(16 << 20, 'x')).status(); });
  EXPECT_TRUE(Logs("it sent a request of over 262144 bytes"));
  link->HangUp(/*farewell=*/true);
  EXPECT_THAT(call.get(), Fails(kUnavailable, "lost the connection"));
  EXPECT_EQ(node_.TryAJob(), "");
}

TEST_F(BadGrpc, CallsThatNeverSendTheirRequestAreCountedOverAllConnections) {
  const auto open_many = [](const UniqueFd& socket) {
    for (int i = 0; i < 100; ++i) Write(socket, http2::Open((2 * i) + 1, kJoin));
  };
  const std::array sockets = {Dial(), Dial()};
  for (const UniqueFd& socket : sockets) open_many(socket);
  EXPECT_TRUE(Logs("HTTP/2 streams, and 1 more would pass its quota of 128"));
  EXPECT_EQ(node_.TryAJob(), "");
}

TEST_F(BadGrpc, CallsThatWaitAreCapped) {
  const UniqueFd page = NewPage();
  auto link = Must(node_.Open(offender_));
  const auto late = Must(node_.Open(offender_));
  auto joining = std::async(std::launch::async,
                            [&] { return late->Join(JoinRequest(*late, page, "tp", 2, 1)); });
  const v1::JoinReply group = Must(link->Join(JoinRequest(*link, page, "tp", 2)));
  Must(joining.get());

  std::vector<std::future<absl::Status>> calls;
  calls.reserve(70);
  for (int number = 0; number < 70; ++number) {
    calls.push_back(std::async(std::launch::async, [&, number] {
      return link->Rendezvous(OfferRequest(*link, page, group, number)).status();
    }));
  }
  const auto answered = [](const auto& call) {
    return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  EXPECT_TRUE(Eventually([&] { return std::ranges::count_if(calls, answered) >= 6; }));
  EXPECT_THAT(late->GetStatus(), Fails(kResourceExhausted, "has 64 calls under way"));
  ExpectOthersUnharmed();
  late->HangUp(/*farewell=*/true);
  for (auto& call : calls) EXPECT_FALSE(call.get().ok());
  EXPECT_TRUE(Eventually([&] { return link->GetStatus().ok(); }));
}

TEST_F(BadGrpc, RepliesThatAreNeverReadAreCapped) {
  const Group group =
      node_.Connect(offender_).Join({.name = std::string(255, 'g'), .device = kHost});
  std::vector<Window> windows;
  while (windows.size() < 200) windows.push_back(group.Allocate(64));
  const auto link = Must(node_.Open(offender_));
  const RawChannel channel = node_.Channel(offender_);
  const std::string token = Must(channel.Ask(RawChannel::Hello())).token();

  UniqueFd socket = Dial();
  for (int i = 0; i < 50; ++i) Write(socket, http2::Call((2 * i) + 1, "ListAllocations", token));
  EXPECT_TRUE(Eventually([&] {
    return ::testing::Value(link->GetStatus(), Fails(kResourceExhausted, "unread replies"));
  }));
  ExpectOthersUnharmed();
  socket.Reset();
  EXPECT_TRUE(Eventually([&] { return link->GetStatus().ok(); }));
}

TEST_F(BadGrpc, AFloodOfCallsThatAreResetAtOnceDoesNotStopAJob) {
  const RawChannel channel = node_.Channel(offender_);
  const std::string token = Must(channel.Ask(RawChannel::Hello())).token();
  const UniqueFd socket = Dial();
  std::atomic<bool> over = false;
  const std::jthread flood([&] {
    for (uint32_t stream = 1; stream < 20'000; stream += 2) {
      Write(socket, http2::Call(stream, "GetStatus", token) +
                        http2::Frame(http2::kReset, 0, stream, http2::BigEndian(8, 4)));
    }
    over = true;
  });
  do {
    ExpectOthersUnharmed();
  } while (!over);
  EXPECT_TRUE(Eventually([&] { return node_.TryAJob(offender_).empty(); }));
}

TEST_F(BadGrpc, OpenReflectionCallsHoldOnlyAFewThreads) {
  const auto threads = [&] {
    const std::filesystem::directory_iterator tasks(
        "/proc/" + std::to_string(node_.daemon().process().pid()) + "/task");
    return std::distance(begin(tasks), end(tasks));
  };
  const auto before = threads();
  const UniqueFd socket = Dial();
  for (int i = 0; i < 100; ++i) {
    Write(socket, http2::Open((2 * i) + 1,
                              "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"));
  }
  std::string heard;
  EXPECT_TRUE(Eventually([&] {
    heard += Must(ReceivePacket(socket.get())).value_or(Packet()).bytes;
    return heard.find("Threadpool Exhausted") != std::string::npos;
  }));
  EXPECT_LT(threads(), before + 20);
  ExpectOthersUnharmed();
}

TEST(StreamMeter, CountsStreamsHoweverTheBytesAreCutUntilEitherSideEndsThem) {
  const daemon::CallLimits budget(daemon::Quotas{.connections = 1, .ranks = 1});
  daemon::StreamMeter meter(budget, kAlice);
  uint32_t stream = 1;
  const auto open = [&] { return meter.FromClient(http2::Open(stream += 2, kJoin)); };
  for (const char byte : http2::Preface() + http2::Call(1, "Join", "", "request")) {
    ASSERT_TRUE(meter.FromClient({&byte, 1}).ok());
  }
  for (int i = 1; i < 128; ++i) ASSERT_TRUE(open().ok());
  EXPECT_TRUE(
      daemon::StreamMeter(budget, kAlice).FromClient(http2::Preface() + http2::Open(1, kJoin)).ok())
      << "a modest connection of the same uid";

  meter.FromServer(http2::Frame(http2::kHeaders, http2::kEndStream, 1, "trailers"));
  meter.FromServer(http2::Frame(http2::kReset, 0, 3, "code"));
  meter.FromServer(http2::Frame(http2::kHeaders, http2::kEndHeaders, 5, "more follows"));
  ASSERT_TRUE(meter.FromClient(http2::Frame(http2::kReset, 0, 7, "code")).ok());
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(open().ok());
  EXPECT_THAT(open(), Fails(kResourceExhausted, "has 128 HTTP/2 streams"));
}

TEST(StreamMeter, BoundsMetadataAndTheBytesOfAllStreams) {
  const daemon::CallLimits budget(daemon::Quotas{.connections = 1, .ranks = 1});
  const auto after = [&](int times, const std::function<std::string(int)>& frames) {
    daemon::StreamMeter meter(budget, kAlice);
    absl::Status status = meter.FromClient(http2::Preface());
    for (int i = 0; i < times && status.ok(); ++i) status = meter.FromClient(frames((2 * i) + 1));
    return status;
  };
  const auto large = [](int stream) {
    return http2::Open(stream, kJoin) +
           http2::Frame(http2::kData, 0, stream, std::string(250'000, 'x'));
  };
  EXPECT_TRUE(after(8, large).ok());
  EXPECT_THAT(after(9, large), Fails(kResourceExhausted, "bytes in HTTP/2 streams"));
  EXPECT_THAT(after(1000, [](int) { return http2::Frame(http2::kContinuation, 0, 1, ""); }),
              Fails(kInvalidArgument, "metadata"));
}

TEST(FairQueue, OneUsersBacklogDoesNotStandInFrontOfAnothers) {
  daemon::FairQueue turns;
  std::string order;
  for (const char call : std::string("abcd")) turns.Add(kAlice, [&, call] { order += call; });
  for (const char call : std::string("12")) turns.Add(kBob, [&, call] { order += call; });
  while (!turns.empty()) turns.RunOne();
  EXPECT_EQ(order, "a1b2cd");
}

}  // namespace
}  // namespace symm::test

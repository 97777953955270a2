// A handle channel that loses what it should carry.

#include <poll.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "platform/unix_socket.h"
#include "proto/rules.h"
#include "tests/client/fixture.h"

namespace symm::test {
namespace {

// A runtime directory whose channel is relayed, for one client, to the daemon's.
class Relay {
 public:
  enum class Mode : uint8_t { kPass, kStrip, kHold };  // Of replies that carry descriptors.

  explicit Relay(const std::string& daemon_dir)
      : listener_(Must(Listen(dir_.path(), kChannelSocket, SOCK_SEQPACKET))),
        daemon_(Must(Connect(daemon_dir, kChannelSocket, SOCK_SEQPACKET, absl::InfiniteFuture()))) {
    std::filesystem::create_symlink(daemon_dir + "/" + kGrpcSocket,
                                    dir_.path() + "/" + kGrpcSocket);
    thread_ = std::jthread([this] { Work(); });
  }

  const char* dir() const { return dir_.path().c_str(); }
  void Set(Mode mode) { mode_ = mode; }
  bool holding() const { return holding_; }

 private:
  // Until the client goes.
  void Work() {
    WaitReadable(listener_.get(), absl::InfiniteFuture());
    const UniqueFd client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    std::array<pollfd, 2> ends = {{{client.get(), POLLIN, 0}, {daemon_.get(), POLLIN, 0}}};
    while (TEMP_FAILURE_RETRY(poll(ends.data(), ends.size(), -1)) > 0 &&
           (ends[0].revents == 0 || Forward(client.get(), daemon_.get(), false)) &&
           (ends[1].revents == 0 || Forward(daemon_.get(), client.get(), true))) {
    }
  }

  bool Forward(int from, int to, bool is_reply) {
    const std::optional<Packet> packet = ReceivePacket(from).value_or(std::nullopt);
    if (!packet.has_value()) return false;
    std::vector<int> descriptors;
    for (const UniqueFd& each : packet->descriptors) descriptors.push_back(each.get());
    if (is_reply && !descriptors.empty()) {
      holding_ = mode_ == Mode::kHold;
      Eventually([&] { return mode_ != Mode::kHold; });
      if (mode_ == Mode::kStrip) descriptors.clear();
    }
    return SendPacket(to, packet->bytes, descriptors).ok();
  }

  TempDir dir_;
  UniqueFd listener_;
  UniqueFd daemon_;
  std::atomic<Mode> mode_{Mode::kPass};
  std::atomic<bool> holding_{false};
  std::jthread thread_;
};

class LostDescriptor : public HostTest {
 protected:
  std::future<std::string> Allocate(const Group& group) const {
    return InBackground([&group] { group.Allocate(4 << 20, "kv"); });
  }

  Relay relay_{daemon_.dir()};
  PendingGroup joining_ = Client(relay_.dir()).StartJoin(Options(2, 1));
  Group direct_ = client_.Join(Options(2));
  Group relayed_ = joining_.Finish();
};

TEST_F(LostDescriptor, FromAReplyThatArrivesIsToldToAllAtOnce) {
  relay_.Set(Relay::Mode::kStrip);
  for (auto& call : std::array{Allocate(direct_), Allocate(relayed_)}) {
    EXPECT_THAT(call.get(),
                ::testing::ContainsRegex("rank 1 .* a descriptor from symmd did not arrive"));
  }
  relay_.Set(Relay::Mode::kPass);
  for (auto& call : std::array{Allocate(direct_), Allocate(relayed_)})
    EXPECT_EQ(call.get(), "SYMM_OK");
}

TEST_F(LostDescriptor, WithItsReplyShowsAsPendingAndIsAnErrorByTheDeadline) {
  relay_.Set(Relay::Mode::kHold);
  direct_.SetTimeout(std::chrono::seconds(3));
  auto stuck = Allocate(relayed_);
  auto waiting = Allocate(direct_);
  ASSERT_TRUE(Eventually([&] { return relay_.holding(); }));
  EXPECT_THAT(daemon_.Ctl({"allocations"}).output, ::testing::ContainsRegex("kv .* pending"));
  const auto late = IsError(SYMM_ERROR_TIMEOUT, "rank 1 did not finish mapping within 3 s");
  EXPECT_THAT(waiting.get(), late);
  relay_.Set(Relay::Mode::kPass);
  EXPECT_THAT(stuck.get(), late);
}

}  // namespace
}  // namespace symm::test

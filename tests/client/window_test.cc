#include <set>
#include <thread>

#include "tests/client/fixture.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

using ::testing::Each;

class Windows : public DeviceTest {
 protected:
  // Two ranks with a client each, so that each imports the other's memory.
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    GroupOptions second = Options(2);
    second.rank = 1;
    PendingGroup pending = other_.StartJoin(second);
    groups_.push_back(client_.Join(Options(2)));
    groups_.push_back(pending.Finish());
    stream_ = std::make_unique<Stream>(device());
  }

  std::vector<Window> Share(const Buffer& first, const Buffer& second) const {
    PendingWindow pending = groups_[1].StartRendezvous(second);
    std::vector<Window> windows;
    windows.push_back(groups_[0].Rendezvous(first));
    windows.push_back(pending.Finish());
    return windows;
  }
  std::vector<Window> Share(uint64_t bytes) const {
    return Share(client_.Allocate(device(), bytes), other_.Allocate(device(), bytes));
  }

  void Fill(uint64_t address, size_t bytes, int value) const {
    Upload(*stream_, reinterpret_cast<void*>(address), Bytes(bytes, static_cast<std::byte>(value)));
  }
  Bytes Read(uint64_t address, size_t bytes) const {
    return Download(*stream_, reinterpret_cast<void*>(address), bytes);
  }

  Client other_{daemon_.dir()};
  std::vector<Group> groups_;
  std::unique_ptr<Stream> stream_;
};
SYMM_ON_BOTH_BACKENDS(Windows);

TEST_P(Windows, EachHasItsOwnTableAndAPutChangesOnlyThatOne) {
  const Buffer spacer = other_.Allocate(device(), 4096);
  std::vector<std::vector<Window>> all;
  for (const uint64_t bytes : {1000, 1000, 1000, 3 << 20}) all.push_back(Share(bytes));
  for (const auto& windows : all) Fill(windows[1].info().peers[1], 1000, 1);
  Fill(all[1][0].info().peers[1], 1000, 2);

  std::set<uint64_t> distances;
  for (size_t i = 0; i < all.size(); ++i) {
    const symm_window_info_t info = all[i][1].info();
    EXPECT_THAT(Read(info.peers[1], 1000), Each(i == 1 ? std::byte{2} : std::byte{1}));
    EXPECT_EQ(reinterpret_cast<uint64_t>(info.data), info.peers[1]);
    EXPECT_EQ(info.peers[1] % 512, 0U);
    EXPECT_EQ(std::memcmp(Read(reinterpret_cast<uint64_t>(info.peers_on_device), 16).data(),
                          info.peers, 16),
              0);
    EXPECT_EQ(std::memcmp(Read(reinterpret_cast<uint64_t>(info.pads_on_device), 16).data(),
                          info.pads, 16),
              0);
    distances.insert(info.peers[1] - info.peers[0]);
  }
  EXPECT_GT(distances.size(), 1U);
  EXPECT_LT(all[2][0].info().peers[0] - all[0][0].info().peers[0], 2U << 20) << "carved together";
}

TEST_P(Windows, KeepASignalSentAsSoonAsThePeersRendezvousReturns) {
  for (int round = 0; round < 50; ++round) {
    PendingWindow pending = groups_[1].StartRendezvous(other_.Allocate(device(), 64));
    const Window early = groups_[0].Allocate(64);
    Fill(early.info().pads[1], 8, 7);
    const Window late = pending.Finish();
    ASSERT_THAT(Read(late.info().pads[1], 8), Each(std::byte{7}));
  }
}

TEST_P(Windows, KeepTheirDataAndGetAFreshPadThatCollectivesLeaveAlone) {
  const Buffer first = client_.Allocate(device(), 512);
  const Buffer second = other_.Allocate(device(), 512);
  Fill(reinterpret_cast<uint64_t>(second.data()), 512, 9);
  for (int round = 0; round < 20; ++round) {
    const std::vector<Window> windows = Share(first, second);
    const symm_window_info_t info = windows[0].info();
    ASSERT_THAT(Read(info.peers[1], 512), Each(std::byte{9}));
    ASSERT_THAT(Read(info.pads[1], info.pad_bytes), Each(std::byte{0}));
    Fill(info.pads[1], info.pad_bytes, 7);
    groups_[1].Barrier(stream_->get());
    const Stream own(device());
    groups_[0].Barrier(own.get());
    ASSERT_THAT(Read(windows[1].info().pads[1], info.pad_bytes), Each(std::byte{7}));
  }
}

TEST_P(Windows, ARangeIsReusedOnlyOnceEveryRankHasReleasedIt) {
  std::vector<Window> windows = Share(4096);
  const void* old_address = windows[0].data();
  windows[0].Release(stream_->get());
  ASSERT_TRUE(Eventually(
      [&] { return daemon_.Ctl({"allocations"}).output.find("releasing") != std::string::npos; }));
  const Buffer fresh = client_.Allocate(device(), 4096);
  Fill(reinterpret_cast<uint64_t>(fresh.data()), 4096, 1);
  Fill(windows[1].info().peers[0], 4096, 2);
  EXPECT_THAT(Read(reinterpret_cast<uint64_t>(fresh.data()), 4096), Each(std::byte{1}));

  windows[1].Release(stream_->get());
  EXPECT_TRUE(Eventually([&] { return client_.Allocate(device(), 4096).data() == old_address; }));
}

TEST_P(Windows, AReleaseWaitsForItsStreamButTheCallerDoesNot) {
  std::vector<Window> windows = Share(8 << 20);
  const auto reduce = [&](int rank, const Stream& stream) {
    AllReduce(windows[rank], windows[rank], 2 << 20, DataType::kFloat32, Reduction::kSum,
              stream.get());
    windows[rank].Release(nullptr);
  };
  const Stream second(device());
  reduce(0, *stream_);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_THAT(daemon_.Ctl({"allocations"}).output, Not(HasSubstr("releasing")));
  reduce(1, second);
  groups_[0].Synchronize(stream_->get());
  groups_[1].Synchronize(second.get());
  EXPECT_TRUE(Eventually([&] {
    return daemon_.Ctl({"allocations"}).output.find("8 MiB  16 MiB") == std::string::npos;
  }));
}

TEST_P(Windows, ADisagreementOrOneRanksFailureReachesAllAndARetryWorks) {
  const auto both = [&](uint64_t first, uint64_t second, const char* second_name = "kv") {
    auto pending = InBackground([&] { groups_[1].Allocate(second, second_name); });
    return std::vector{Said([&] { groups_[0].Allocate(first, "kv"); }), pending.get()};
  };
  EXPECT_THAT(
      both(8192, 4096),
      Each(::testing::AllOf(IsError(SYMM_ERROR_MISMATCH, R"(rendezvous "kv" in group "tp")"),
                            HasSubstr("offered 4096 bytes"), HasSubstr("offered 8192 bytes"))));
  EXPECT_THAT(both(64, 64, "other"), Each(IsError(SYMM_ERROR_MISMATCH, "offered \"other\"")));
  EXPECT_THAT(both(64, 8ULL << 40),
              Each(::testing::AllOf(IsError(SYMM_ERROR_OUT_OF_MEMORY, "rank 1 (pid"),
                                    HasSubstr("allocate 8 TiB"))));
  EXPECT_THAT(both(64, 64), Each("SYMM_OK"));
  EXPECT_THAT(daemon_.Ctl({"status"}).output, ::testing::ContainsRegex("descriptors +0"));
}

TEST_P(Windows, ARankThatMissesARendezvousIsNamedAndNoLaterOneIsMispaired) {
  groups_[0].SetTimeout(std::chrono::milliseconds(100));
  const auto missed = IsError(SYMM_ERROR_TIMEOUT, "rank 1 did not arrive within 100 ms");
  EXPECT_THAT(Said([&] { groups_[0].Allocate(64, "a"); }), missed);
  groups_[0].SetTimeout(std::chrono::seconds(30));
  for (const int rank : {1, 0, 1}) {
    EXPECT_THAT(Said([&] { groups_[rank].Allocate(64, "b"); }), missed);
  }
  EXPECT_THAT(Said([&] { groups_[1].Allocate(64, "c"); }),
              ::testing::ContainsRegex("rendezvous \"a\" timed out.*must join again"));

  const Stream second(device());
  groups_[0].Barrier(stream_->get());
  groups_[1].Barrier(second.get());
  EXPECT_EQ(Said([&] { groups_[0].Synchronize(stream_->get()); }), "SYMM_OK");
}

TEST_P(Windows, FreeingAClientsLastBufferDoesNotWaitForTheStream) {
  Buffer buffer = Client(daemon_.dir()).Allocate(device(), 64);
  const Stream second(device());
  groups_[0].Barrier(stream_->get());
  buffer.Free(stream_->get());
  groups_[1].Barrier(second.get());
  EXPECT_EQ(Said([&] { groups_[0].Synchronize(stream_->get()); }), "SYMM_OK");
}

using Cycles = HostTest;

TEST_F(Cycles, LeaveNoDescriptorOrMappingBehind) {
  const auto cycle = [&] {
    const Client client(daemon_.dir());
    const Team team(client, Options(2), 2 << 20);
    EXPECT_EQ(team.Run({.count = 100}), "");
  };
  const pid_t daemon = daemon_.process().pid();
  const auto census = [&] {
    return std::vector{CountDescriptors(getpid()), CountMappings(getpid(), "memfd:symm"),
                       CountDescriptors(daemon), CountMappings(daemon, "memfd:symm")};
  };
  const Group held = client_.Join({.name = "held", .device = kHost});  // Both sockets are accepted.
  const std::vector<size_t> before = census();
  for (int i = 0; i < 30; ++i) cycle();
  EXPECT_TRUE(Eventually([&] { return std::ranges::equal(census(), before, std::less_equal()); }))
      << ::testing::PrintToString(census()) << " against " << ::testing::PrintToString(before);
}

TEST_F(Cycles, ReturnMemoryWhileTheClientLives) {
  const std::vector<Group> groups = JoinAll(client_, Options(2));
  const size_t before = CountMappings(getpid(), "memfd:symm-segment");
  {
    std::vector<std::vector<Window>> held;
    held.reserve(20);
    for (int i = 0; i < 20; ++i)
      held.push_back(ShareAll(client_, groups, i % 2 == 0 ? 1 << 20 : 4 << 20));
    EXPECT_GE(CountMappings(getpid(), "memfd:symm-segment"), before + 20);
  }
  EXPECT_TRUE(Eventually([&] { return CountMappings(getpid(), "memfd:symm-segment") == before; }));
}

class GpuWindows : public ::testing::Test, protected WithDaemon {};

TEST_F(GpuWindows, AUsersKernelWritesThroughTheDeviceTable) {
  SYMM_REQUIRE_GPU();
  LoadProbes();
  const Team team(client_, {.name = "tp", .size = 3}, 64);
  for (int rank = 0; rank < 3; ++rank) {
    PutToAll(team.outputs[rank].info().peers_on_device, rank, 3, 100 + rank,
             team.streams[rank].get());
    team.groups[rank].Barrier(team.streams[rank].get());
  }
  const uint32_t expected[] = {100, 101, 102};
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(std::memcmp(Download(team.streams[rank], team.outputs[rank].data(), 12).data(),
                          expected, 12),
              0);
  }
  EXPECT_LE(team.groups[0].info().scratch_bytes, 64U << 20);
}

}  // namespace
}  // namespace symm::test

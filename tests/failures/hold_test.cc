// What holds a stream after a failure, and what releases it.

#include <list>
#include <memory>
#include <symm/device.cuh>
#include <thread>

#include "tests/client/fixture.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

// Rank 0 of a group whose rank 1 has left, so that each of its calls fails.
class Holds : public DeviceTest {
 protected:
  struct Doomed {
    Group group;
    Window window;
  };

  Doomed Doom(uint32_t flags = 0, const char* name = "tp") {
    GroupOptions options = Options(2, name);
    options.flags = flags;
    std::vector<Group> groups = JoinAll(client_, options);
    std::vector<Window> windows = ShareAll(client_, groups, 4096);
    groups[1].Leave();
    return {std::move(groups[0]), std::move(windows[0])};
  }

  Event End() const { return Event(detail::Make<symm_event_t>(symm_event_record, device(), on())); }
  symm_stream_t on() const { return stream_->get(); }

  // Launches a call behind a gate, so that it fails only after its launch has returned.
  void Fail(const Doomed& doomed, const std::function<void()>& launch) {
    Shut();
    launch();
    Open();
    ASSERT_TRUE(Eventually([&] { return doomed.group.HasFailed(); }));
  }
  void Shut(int later = 0) {
    WaitUntil(InPad(gate_, 0), Comparison::kGreater, opened_ + later, 0, on());
  }
  void Open() { Signal(InPad(gate_, 0), ++opened_, SignalOp::kSet, other_->get()); }

  void ExpectHeld() const {
    const Event end = End();
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    EXPECT_FALSE(end.Passed());
  }
  void ExpectReleased() const {
    const Event end = End();
    EXPECT_TRUE(Eventually([&] { return end.Passed(); }));
  }

  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    stream_ = std::make_unique<Stream>(device());
    other_ = std::make_unique<Stream>(device());
    gatekeeper_ = client_.Join(Options(1, "gate"));
    gate_ = gatekeeper_.Allocate(8);
  }

 private:
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Stream> other_;
  Group gatekeeper_{nullptr};
  Window gate_{nullptr};
  uint64_t opened_ = 0;
};
SYMM_ON_BOTH_BACKENDS(Holds);

const auto kLeft = [] { return IsError(SYMM_ERROR_PEER_GONE, "rank 1 left"); };

TEST_P(Holds, EveryKindOfCallHoldsUntilTheGroupIsChecked) {
  using Launch = std::function<void(const Group&, const Window&)>;
  const Launch launches[] = {
      [&](const Group& group, const Window&) { group.Barrier(on()); },
      [&](const Group&, const Window& window) {
        AllReduce(window, window, 256, DataType::kFloat32, Reduction::kSum, on(),
                  {Algorithm::kTwoShot});
      },
      [&](const Group&, const Window& window) { WaitSignal(window, 1, 0, on()); },
      [&](const Group&, const Window& window) { SignalBarrier(window, 0, on()); },
      [&](const Group& group, const Window& window) {
        ThrowIfFailed(symm_receive(group.get(), window.data(), 16, SYMM_FLOAT32, 1, on()));
      }};
  for (const Launch& launch : launches) {
    const Doomed doomed = Doom();
    Fail(doomed, [&] { launch(doomed.group, doomed.window); });
    ExpectHeld();
    EXPECT_THAT(Said([&] { doomed.group.Check(); }), kLeft());
    ExpectReleased();
  }
}

TEST_P(Holds, EachWayOfHearingOrGivingUpReleases) {
  using Way = std::function<void(Group&)>;
  const std::pair<Way, bool> ways[] = {
      {[&](Group& group) { group.Synchronize(on()); }, true},
      {[&](Group&) { ThrowIfFailed(symm_stream_synchronize(device(), on())); }, true},
      {[&](Group& group) { group.Barrier(on()); }, true},
      {[](Group& group) { group.CheckRanks(); }, true},
      {[](Group& group) { group.Leave(); }, true},
      {[](Group& group) { group.Abort(); }, false},
      {[](Group& group) { group.Shrink(); }, false}};
  for (const auto& each : ways) {
    Doomed doomed = Doom();
    Fail(doomed, [&] { doomed.group.Barrier(on()); });
    const std::string said = Said([&] { each.first(doomed.group); });
    if (each.second) {
      EXPECT_THAT(said, kLeft());
    } else {
      EXPECT_EQ(said, "SYMM_OK");
    }
    ExpectReleased();
    if (doomed.group) {
      EXPECT_EQ(Said([&] { doomed.group.Leave(); }), "SYMM_OK");
    }
  }
}

TEST_P(Holds, OneSynchronizeReportsEveryGroupOnItsStream) {
  const Doomed first = Doom(0, "first");
  const Doomed second = Doom(0, "second");
  Fail(first, [&] {
    first.group.Barrier(on());
    second.group.Barrier(on());
  });
  EXPECT_THAT(Said([&] { second.group.Synchronize(on()); }),
              ::testing::AllOf(IsError(SYMM_ERROR_ABORTED, "group \"second\""),
                               HasSubstr("; group \"first\": rank 1 left")));
}

const auto kBehind = [] {
  return IsError(SYMM_ERROR_ABORTED, "queued behind a failed one (group \"tp\"");
};

// Rank 1 of the second group makes its calls only after rank 0's have ended.
TEST_P(Holds, ACallOfAnotherGroupPassesNothingOnHoweverTheFailedOneIsReleased) {
  using Way = std::function<void(Group&)>;
  const Way ways[] = {
      [](Group& group) { group.Check(); },        [&](Group& group) { group.Synchronize(on()); },
      [&](Group& group) { group.Barrier(on()); }, [](Group& group) { group.Leave(); },
      [](Group& group) { group.Abort(); },        [](Group& group) { group.Shrink(); }};
  using Call = std::function<void(const Group&, const Window&, symm_stream_t)>;
  const Call calls[] = {
      [](const Group& group, const Window& window, symm_stream_t stream) {
        group.AllReduce(window.data(), window.data(), 16, DataType::kFloat32, Reduction::kSum,
                        stream);
      },
      [](const Group& group, const Window& window, symm_stream_t stream) {
        ThrowIfFailed(group.rank() == 0
                          ? symm_send(group.get(), window.data(), 16, SYMM_FLOAT32, 1, stream)
                          : symm_receive(group.get(), window.data(), 16, SYMM_FLOAT32, 0, stream));
      },
      [](const Group& group, const Window& window, symm_stream_t stream) {
        group.rank() == 0 ? PutSignal(window, 1, 0, stream) : WaitSignal(window, 0, 0, stream);
      }};
  for (const Way& way : ways) {
    for (const Call& call : calls) {
      const std::vector<Group> next = JoinAll(client_, Options(2, "dp"));
      const std::vector<Window> windows = ShareAll(client_, next, 4096);
      Doomed doomed = Doom();
      Fail(doomed, [&] {
        doomed.group.Barrier(on());
        call(next[0], windows[0], on());
      });
      EXPECT_THAT(
          Said([&] { way(doomed.group); }),
          ::testing::AnyOf("SYMM_OK", ::testing::AllOf(kLeft(), HasSubstr("in \"dp\" have"))));
      ExpectReleased();
      EXPECT_THAT(Said([&] {
                    call(next[1], windows[1], on());
                    next[1].Synchronize(on());
                  }),
                  IsError(SYMM_ERROR_ABORTED, "group \"dp\": rank 0 aborted"));
      EXPECT_THAT(Said([&] { next[0].Check(); }), kBehind());
    }
  }
}

TEST_P(Holds, ASynchronizeThatIsWaitingWhenACallFailsPassesNothingOn) {
  const std::vector<Group> next = JoinAll(client_, Options(2, "dp"));
  const std::vector<Window> windows = ShareAll(client_, next, 4096);
  std::vector<Group> first = JoinAll(client_, Options(2));
  Shut();
  first[0].Barrier(on());
  PutSignal(windows[0], 1, 0, on());
  first[0].SetTimeout(std::chrono::milliseconds(300));
  Open();
  EXPECT_THAT(Said([&] { first[0].Synchronize(on()); }),
              IsError(SYMM_ERROR_TIMEOUT, "group \"dp\": rank 0 aborted"));
  EXPECT_THAT(Said([&] {
                WaitSignal(windows[1], 0, 0, on());
                next[1].Synchronize(on());
              }),
              IsError(SYMM_ERROR_ABORTED, "rank 0 aborted"));
}

TEST_P(Holds, GivingUpACallThatHasNotFailedYetPassesNothingOnAndSparesIdleGroups) {
  const std::vector<Group> idle = JoinAll(client_, Options(2, "idle"));
  const std::vector<Stream> streams = StreamsFor(idle);
  for (const bool regroups : {false, true}) {
    const std::vector<Group> next = JoinAll(client_, Options(2, "dp"));
    const std::vector<Window> windows = ShareAll(client_, next, 4096);
    std::vector<Group> first = JoinAll(client_, Options(2));
    for (int turn = 0; turn < 2; ++turn) {
      first[0].Barrier(on());
      PutSignal(windows[0], 1, turn, on());
    }
    if (regroups) {
      EXPECT_EQ(first[0].Shrink({.exclude = {1}}).size(), 1);
    } else {
      first[0].Abort();
    }
    ExpectReleased();
    EXPECT_THAT(Said([&] { next[0].Check(); }), kBehind());
    EXPECT_THAT(Said([&] {
                  WaitSignal(windows[1], 0, 0, on());
                  next[1].Synchronize(on());
                }),
                IsError(SYMM_ERROR_ABORTED, "rank 0 aborted"));
    for (const int rank : {0, 1}) idle[rank].Barrier(streams[rank].get());
    for (const int rank : {0, 1}) idle[rank].Synchronize(streams[rank].get());
  }
}

TEST_P(Holds, LeavingReportsAnotherGroupThatIsInTheWay) {
  Group healthy = client_.Join(Options(1, "healthy"));
  const Doomed doomed = Doom();
  Fail(doomed, [&] {
    doomed.group.Barrier(on());
    healthy.Barrier(on());
  });
  EXPECT_THAT(Said([&] { healthy.Leave(); }), kLeft());
}

TEST_P(Holds, ASynchronizeMayOutlastTheTimeToAsk) {
  const Doomed doomed = Doom();
  Fail(doomed, [&] {
    doomed.group.Barrier(on());
    Shut(1);
    doomed.group.Barrier(on());
  });
  const std::jthread later([&] {
    std::this_thread::sleep_for(std::chrono::seconds(6));
    Open();
  });
  ::testing::internal::CaptureStderr();
  EXPECT_THAT(Said([&] { doomed.group.Synchronize(on()); }), kLeft());
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), Not(HasSubstr("has not checked")));
  EXPECT_EQ(Said(symm_stream_synchronize(device(), on())), "SYMM_OK");
}

using HostHolds = HostTest;

TEST_F(HostHolds, ACallThatIsRunningOnAnotherStreamGoesOn) {
  std::vector<Group> doomed = JoinAll(client_, Options(2));
  const std::vector<Group> other = JoinAll(client_, {.name = "dp", .size = 2, .device = kHost});
  const std::vector<Window> windows = ShareAll(client_, other, 64);
  const std::vector<Stream> streams = StreamsFor(other);
  SignalBarrier(windows[0], 0, streams[0].get());
  const std::atomic_ref arrived(*reinterpret_cast<uint32_t*>(windows[0].info().pads[1]));
  ASSERT_TRUE(Eventually([&] { return arrived != 0; }));
  doomed[1].Leave();
  EXPECT_THAT(Said([&] { doomed[0].Barrier(nullptr); }), kLeft());
  SignalBarrier(windows[1], 0, streams[1].get());
  for (const int rank : {0, 1})
    EXPECT_EQ(Said([&] { other[rank].Synchronize(streams[rank].get()); }), "SYMM_OK");
}

TEST_F(HostHolds, AKernelThatNobodyChecksThrowsAndTheNextGenerationHoldsAgain) {
  std::vector<Group> groups = JoinAll(client_, Options(2));
  const std::vector<Window> windows = ShareAll(client_, groups, 64);
  groups[1].Leave();
  EXPECT_THROW(std::ignore = device::WaitSignal(DeviceHandle(windows[0]), 0, 1), device::Trapped);
  EXPECT_EQ(groups[0].Shrink().info().flags, 0U);
}

TEST_P(Holds, AGroupMayContinueOnFailure) {
  const Doomed doomed = Doom(SYMM_GROUP_CONTINUE_ON_FAILURE);
  Fail(doomed, [&] { doomed.group.Barrier(on()); });
  ExpectReleased();
  EXPECT_THAT(Said([&] { doomed.group.Check(); }), kLeft());
}

TEST_P(Holds, AGroupMayHoldUntilAbort) {
  const Doomed doomed = Doom(SYMM_GROUP_HOLD_UNTIL_ABORT);
  Fail(doomed, [&] { doomed.group.Barrier(on()); });
  EXPECT_THAT(Said([&] { doomed.group.Check(); }), kLeft());
  EXPECT_THAT(Said([&] { doomed.group.Barrier(on()); }), kLeft());
  ExpectHeld();
  doomed.group.Abort();
  ExpectReleased();
}

TEST_P(Holds, FlagsThatContradictEachOtherAreRefused) {
  for (const uint32_t flags : {SYMM_GROUP_CONTINUE_ON_FAILURE | SYMM_GROUP_HOLD_UNTIL_ABORT,
                               SYMM_GROUP_ORDER_REPLAYS | SYMM_GROUP_UNORDERED_REPLAYS}) {
    GroupOptions options = Options(1);
    options.flags = flags;
    EXPECT_THAT(Said([&] { client_.Join(options); }), Refused("choose one"));
  }
}

// It queues more than the device takes, so it is blocked in a launch when its first call fails.
TEST_P(Holds, AProgramThatIsFarAheadKeepsItsContext) {
  const std::vector<Group> idle = JoinAll(client_, Options(2, "idle"));
  std::vector<Group> groups = JoinAll(client_, Options(2));
  groups[0].SetTimeout(std::chrono::milliseconds(300));
  EXPECT_THAT(Said([&] {
                for (int call = 0; call < 20'000; ++call) groups[0].Barrier(on());
                groups[0].Synchronize(on());
              }),
              IsError(SYMM_ERROR_TIMEOUT, "rank 1 is late"));
  EXPECT_EQ(Said(symm_stream_synchronize(device(), on())), "SYMM_OK");
  EXPECT_FALSE(idle[0].HasFailed());
}

class GpuReplays : public ::testing::Test, protected WithDaemon {
 protected:
  void SetUp() override {
    SYMM_REQUIRE_GPU();
    LoadProbes();
    groups_ = JoinAll(client_, {.name = "tp", .size = 2});
    windows_ = ShareAll(client_, groups_, 4096);
    streams_ = StreamsFor(groups_);
    sides_ = StreamsFor(groups_);
    for (const int rank : {0, 1})
      Upload(streams_[rank], windows_[rank].data(), Bytes(4096, std::byte{1}));
  }

  // Doubles each byte, once both ranks have called it.
  void Double(int rank, const Stream& stream, size_t count) const {
    void* const data = windows_[rank].data();
    groups_[rank].AllReduce(data, data, count, DataType::kUint8, Reduction::kSum, stream.get());
  }
  void ExpectFirstByte(int value) const {
    for (const int rank : {0, 1}) {
      groups_[rank].Synchronize(sides_[rank].get());
      groups_[rank].Synchronize(streams_[rank].get());
      EXPECT_EQ(Download(streams_[rank], windows_[rank].data(), 1)[0], std::byte(value));
    }
  }

  std::vector<Group> groups_;
  std::vector<Window> windows_;
  std::vector<Stream> streams_;
  std::vector<Stream> sides_;
};

TEST_F(GpuReplays, TakeTheirTurnBesideEagerCallsAlsoInGraphsThatAllocate) {
  std::list<Graph> graphs;
  for (const int rank : {0, 1}) {
    auto* const stream = static_cast<CUstream>(streams_[rank].get());
    graphs.emplace_back(stream, [&] {
      CUdeviceptr spare = 0;
      Must(SYMM_CU(Cuda(), cuMemAllocAsync, &spare, 256, stream));
      Double(rank, streams_[rank], 100);
      Double(rank, streams_[rank], 200);
      Must(SYMM_CU(Cuda(), cuMemFreeAsync, spare, stream));
    });
  }
  Delay(0, 50'000, sides_[0].get());
  for (int rank = 0; const Graph& graph : graphs) {
    Double(rank, sides_[rank], 300);
    graph.Replay(streams_[rank].get());
    Double(rank, sides_[rank], 400);
    ++rank;
  }
  ExpectFirstByte(16);
}

TEST_F(GpuReplays, KeepTheirOrderHoweverManyAreCapturedMeanwhile) {
  const Stream spare(0);
  const Graph graph(streams_[0].get(), [&] {
    WaitFor(streams_[0].get(), sides_[0].get());
    Delay(0, 50'000, sides_[0].get());
    Double(0, sides_[0], 100);
    for (int more = 0; more < 20; ++more) {
      CUgraph other = nullptr;
      auto* const stream = static_cast<CUstream>(spare.get());
      Must(SYMM_CU(Cuda(), cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED));
      Double(0, spare, 1);
      Must(SYMM_CU(Cuda(), cuStreamEndCapture, stream, &other));
      Cuda().cuGraphDestroy(other);
    }
    Double(0, streams_[0], 200);
    WaitFor(sides_[0].get(), streams_[0].get());
  });
  graph.Replay(streams_[0].get());
  Double(1, streams_[1], 100);
  Double(1, streams_[1], 200);
  ExpectFirstByte(4);
}

}  // namespace
}  // namespace symm::test

#include <optional>
#include <thread>

#include "tests/client/fixture.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

using std::chrono::milliseconds;

template <typename Word>
std::vector<Word> Read(const Stream& stream, uint64_t address, size_t count) {
  const Bytes bytes = Download(stream, reinterpret_cast<void*>(address), count * sizeof(Word));
  std::vector<Word> words(count);
  std::memcpy(words.data(), bytes.data(), bytes.size());
  return words;
}

class Signals : public DeviceTest {
 protected:
  std::vector<uint32_t> Pad(const Window& window, int rank) const {
    if (!onlooker_.has_value()) onlooker_.emplace(device());
    return Read<uint32_t>(*onlooker_, window.info().pads[rank], window.info().pad_bytes / 4);
  }

  // Marks the point that `stream` has reached, in the last word of the pad.
  static void Mark(const Window& window, int rank, uint32_t value, const Stream& stream) {
    WriteValue32(InPad(window, rank, window.info().pad_bytes - 4), value, stream.get());
  }
  void ExpectStuckAt(const Window& window, int rank, uint32_t mark) const {
    ASSERT_TRUE(Eventually([&] { return Pad(window, rank).back() >= mark; }));
    std::this_thread::sleep_for(milliseconds(20));
    EXPECT_EQ(Pad(window, rank).back(), mark);
  }

 private:
  // One for the whole test: sooner or later a new one would share a queue with a waiting stream.
  mutable std::optional<Stream> onlooker_;
};
SYMM_ON_BOTH_BACKENDS(Signals);

TEST_P(Signals, UsePyTorchsSlotsAndItsBlockingRule) {
  const Team team(client_, Options(3), 64);
  for (uint32_t turn = 1; turn <= 2; ++turn) {
    PutSignal(team.inputs[2], 1, 5, team.streams[2].get());
    Mark(team.inputs[2], 2, turn, team.streams[2]);
  }
  ExpectStuckAt(team.inputs[2], 2, 1);
  std::vector<uint32_t> pad(9216 / 4);
  pad[(3 * 5) + 2] = 1;
  EXPECT_EQ(Pad(team.inputs[1], 1), pad);

  for (int turn = 0; turn < 2; ++turn) WaitSignal(team.inputs[1], 2, 5, team.streams[1].get());
  for (const int rank : {1, 2}) team.groups[rank].Synchronize(team.streams[rank].get());
  EXPECT_THAT(Pad(team.inputs[1], 1), ::testing::Each(0));
}

TEST_P(Signals, ABarrierOrdersWritesAndLeavesThePadClear) {
  const Team team(client_, Options(4), 4096);
  for (uint32_t turn = 0; turn < 100; ++turn) {
    for (int rank = 0; rank < 4; ++rank) {
      const symm_stream_t stream = team.streams[rank].get();
      Memset32(InBuffer(team.inputs[rank], (rank + 1) % 4), turn, 1, stream);
      SignalBarrier(team.inputs[rank], 0, stream);
      Get(static_cast<uint32_t*>(team.outputs[rank].data()) + turn,
          InBuffer(team.inputs[rank], rank), 4, stream);
      SignalBarrier(team.inputs[rank], static_cast<int>(turn % 2), stream);
    }
  }
  for (int rank = 0; rank < 4; ++rank) {
    const auto seen =
        Read<uint32_t>(team.streams[rank], team.outputs[rank].info().peers[rank], 100);
    for (uint32_t turn = 0; turn < 100; ++turn) ASSERT_EQ(seen[turn], turn);
    EXPECT_THAT(Pad(team.inputs[rank], rank), ::testing::Each(0));
  }
}

TEST_P(Signals, OnlyTheLastChannelAndThoseBelowItAreTaken) {
  const Team team(client_, Options(2), 64);
  constexpr int kLast = (9216 / 4 / 2) - 1;
  const std::vector<uint64_t> tables = Read<uint64_t>(
      team.streams[0], reinterpret_cast<uint64_t>(team.inputs[0].info().peers_on_device), 2);
  for (const int channel : {-1, kLast + 1}) {
    EXPECT_THAT(Said([&] { PutSignal(team.inputs[1], 0, channel, nullptr); }),
                Refused("has 1152 channels"));
    EXPECT_THAT(Said([&] { WaitSignal(team.inputs[1], 0, channel, nullptr); }), Refused("channel"));
    EXPECT_THAT(Said([&] { SignalBarrier(team.inputs[1], channel, nullptr); }), Refused("channel"));
  }
  PutSignal(team.inputs[1], 0, kLast, team.streams[1].get());
  team.groups[1].Synchronize(team.streams[1].get());
  EXPECT_EQ(Pad(team.inputs[0], 0).back(), 1U);
  EXPECT_EQ(Read<uint64_t>(team.streams[0],
                           reinterpret_cast<uint64_t>(team.inputs[0].info().peers_on_device), 2),
            tables)
      << "what follows the pad";
}

TEST_P(Signals, OneBufferInTwoGroupsHasTwoPads) {
  const std::vector<Group> large = JoinAll(client_, Options(3, "large"));
  const std::vector<Group> small = JoinAll(client_, Options(2, "small"));
  std::vector<Buffer> buffers;
  buffers.reserve(3);
  for (int i = 0; i < 3; ++i) buffers.push_back(client_.Allocate(device(), 64));
  const auto share = [&](const std::vector<Group>& groups, int step) {
    std::vector<PendingWindow> pending;
    pending.reserve(groups.size());
    for (size_t i = 0; i < groups.size(); ++i)
      pending.push_back(groups[i].StartRendezvous(buffers[i * step]));
    std::vector<Window> windows;
    windows.reserve(groups.size());
    for (PendingWindow& each : pending) windows.push_back(each.Finish());
    return windows;
  };
  const std::vector<Window> in_large = share(large, 1);
  const std::vector<Window> in_small = share(small, 2);
  const std::vector<Stream> streams = StreamsFor(large);

  Mark(in_large[0], 0, 1, streams[0]);
  WaitSignal(in_large[0], 1, 0, streams[0].get());
  Mark(in_large[0], 0, 2, streams[0]);
  PutSignal(in_small[1], 0, 0, streams[2].get());
  streams[2].Synchronize();
  ExpectStuckAt(in_large[0], 0, 1);
  PutSignal(in_large[1], 0, 0, streams[1].get());
  large[0].Synchronize(streams[0].get());
  EXPECT_EQ(Pad(in_small[0], 0)[1], 1U);
}

TEST_P(Signals, EachComparisonWaitsUntilItHoldsAndIsUnsigned) {
  const Team team(client_, Options(2), 64);
  constexpr uint64_t kValue = uint64_t{1} << 63;
  const uint64_t before[] = {kValue + 1, kValue, kValue, kValue + 1, kValue, 1};
  const uint64_t after[] = {kValue, 0, kValue + 1, kValue, 1, kValue};
  for (uint32_t i = 0; i < 6; ++i) {
    const auto word = [&](int rank) {
      return i % 2 == 0 ? InPad(team.inputs[rank], 0, 8) : InBuffer(team.inputs[rank], 0, 8);
    };
    Signal(word(0), before[i], SignalOp::kSet, team.streams[0].get());
    Mark(team.inputs[0], 0, (2 * i) + 1, team.streams[0]);
    WaitUntil(word(0), static_cast<Comparison>(i), kValue, i < 3 ? 1 : kAnyRank,
              team.streams[0].get());
    Mark(team.inputs[0], 0, (2 * i) + 2, team.streams[0]);
    ExpectStuckAt(team.inputs[0], 0, (2 * i) + 1);
    Signal(word(1), after[i] - before[i], SignalOp::kAdd, team.streams[1].get());
    team.groups[0].Synchronize(team.streams[0].get());
  }
}

// With lazy loading, a signal kernel's first launch must not wait for the running wait.
TEST_P(Signals, AWaitOnOneStreamIsEndedFromAnotherOfTheSameRank) {
  const Team team(client_, Options(1), 64);
  const Stream second(device());
  WaitUntil(InPad(team.inputs[0], 0), Comparison::kEqual, 7, kAnyRank, team.streams[0].get(),
            Timeout(5000));
  PutWithSignal(InBuffer(team.outputs[0], 0), team.inputs[0].data(), 64, InPad(team.inputs[0], 0),
                7, SignalOp::kSet, second.get());
  EXPECT_EQ(Said([&] { team.groups[0].Synchronize(team.streams[0].get()); }), "SYMM_OK");
}

TEST_P(Signals, PutsAndGetsMoveExactlyTheirBytes) {
  constexpr size_t kRoom = 3 << 20;
  const Team team(client_, Options(2), kRoom);
  const Bytes source = InputOf(DataType::kUint8, 3, 0, kRoom);
  Upload(team.streams[0], team.inputs[0].data(), source);
  uint64_t turn = 0;
  for (const size_t bytes : {0, 1, 4099, 3'000'001}) {
    for (const size_t shift : {0, 4, 7}) {
      Bytes expected(bytes + 64, Case::kGuardValue);
      for (const Window* window : {&team.outputs[1], &team.inputs[1]})
        Upload(team.streams[1], window->data(), expected);
      std::copy_n(source.data() + 16, bytes, expected.data() + shift);

      WaitUntil(InPad(team.outputs[1], 1), Comparison::kEqual, ++turn, 0, team.streams[1].get());
      const char* from = static_cast<char*>(team.inputs[0].data()) + 16;
      const Location to = InBuffer(team.outputs[0], 1, shift);
      if (turn % 2 == 0) {
        PutWithSignal(to, from, bytes, InPad(team.outputs[0], 1), 1, SignalOp::kAdd,
                      team.streams[0].get());
      } else {
        Put(to, from, bytes, team.streams[0].get());
        Signal(InPad(team.outputs[0], 1), turn, SignalOp::kSet, team.streams[0].get());
      }
      Get(static_cast<char*>(team.inputs[1].data()) + shift, InBuffer(team.inputs[1], 0, 16), bytes,
          team.streams[1].get());
      for (const Window* window : {&team.outputs[1], &team.inputs[1]}) {
        ASSERT_EQ(Difference(DataType::kUint8,
                             Download(team.streams[1], window->data(), expected.size()), expected),
                  "");
      }
    }
  }
}

TEST_P(Signals, Memset32AndWriteValue32StayInTheirRange) {
  constexpr size_t kWords = 700'003;
  const Team team(client_, Options(2), kWords * 4);
  const Window& window = team.inputs[0];
  Memset32(InBuffer(window, 1), 1, kWords, team.streams[0].get());
  Memset32(InBuffer(window, 1, 8), 0xdead'beef, kWords - 3, team.streams[0].get());
  Memset32(InBuffer(window, 1), 9, 0, team.streams[0].get());
  WriteValue32(InBuffer(window, 1, 4), 5, team.streams[0].get());
  std::vector<uint32_t> expected(kWords, 0xdead'beef);
  expected[0] = expected.back() = 1;
  expected[1] = 5;
  EXPECT_TRUE(Read<uint32_t>(team.streams[0], window.info().peers[1], kWords) == expected);
}

TEST_P(Signals, AWaitEndsAtItsOwnDeadlineAndThenNothingIsSignalled) {
  const Team team(client_, Options(2), 64);
  const symm_stream_t stream = team.streams[0].get();
  EXPECT_THAT(Said([&] {
                WaitSignal(team.inputs[0], 1, 3, stream, Timeout(50));
                Put(InPad(team.inputs[0], 1, 64), team.inputs[0].info().peers_on_device, 8, stream);
                PutSignal(team.inputs[0], 1, 0, stream);
                team.groups[0].Synchronize(stream);
              }),
              IsError(SYMM_ERROR_TIMEOUT, "rank 1 is late for its put_signal on channel 3"));
  team.streams[0].Synchronize();
  EXPECT_THAT(Pad(team.inputs[1], 1), ::testing::Each(0));
  EXPECT_THAT(Said([&] {
                Get(team.outputs[1].data(), InBuffer(team.inputs[1], 0), 8, team.streams[1].get());
                team.groups[1].Synchronize(team.streams[1].get());
              }),
              IsError(SYMM_ERROR_TIMEOUT, "rank 1 is late"));
}

TEST_P(Signals, AWaitWithNoDeadlineEndsWhenItsSourceLeavesButNotBefore) {
  Team team(client_, Options(3), 64);
  team.groups[0].SetTimeout(milliseconds(1));
  PutSignal(team.inputs[1], 0, 0, team.streams[1].get());
  team.groups[1].Leave();
  WaitSignal(team.inputs[0], 1, 0, team.streams[0].get(), kNoDeadline);
  Mark(team.inputs[0], 0, 1, team.streams[0]);
  WaitSignal(team.inputs[0], 2, 0, team.streams[0].get(), kNoDeadline);
  Mark(team.inputs[0], 0, 2, team.streams[0]);
  ExpectStuckAt(team.inputs[0], 0, 1);
  EXPECT_EQ(Said([&] { team.groups[0].Check(); }), "SYMM_OK");
  // Leaving may wait for running kernels, and this one waits only for the daemon's word.
  team.groups[2].Leave();
  EXPECT_THAT(
      Said([&] { team.groups[0].Synchronize(team.streams[0].get()); }),
      IsError(SYMM_ERROR_PEER_GONE, "rank 2 left the group without finishing its put_signal"));
}

TEST_P(Signals, BadOnesAreRefused) {
  const Team team(client_, Options(2), 64);
  const Window& window = team.inputs[0];
  const uint64_t size = window.info().bytes;
  void* other = team.outputs[0].data();
  const symm_stream_t stream = team.streams[0].get();
  EXPECT_THAT(Said([&] { PutSignal(window, 2, 0, stream); }),
              Refused("peer 2 is out of range: use 0 to 1"));
  EXPECT_THAT(Said([&] { WaitSignal(window, -1, 0, stream); }), Refused("source -1"));
  EXPECT_THAT(Said([&] { WaitSignal(window, 1, 0, stream, Timeout(1ULL << 60)); }),
              Refused("timeout"));
  EXPECT_THAT(Said([&] { Signal(InBuffer(window, 1, 4), 1, SignalOp::kSet, stream); }),
              Refused("multiple of 8"));
  EXPECT_THAT(Said([&] { Signal(InPad(window, 1, 9216), 1, SignalOp::kSet, stream); }),
              Refused("does not fit the pad"));
  EXPECT_THAT(Said([&] { Signal(InPad(window, 1), 1, SignalOp{2}, stream); }),
              Refused("signal op 2"));
  EXPECT_THAT(Said([&] { Signal({window.get(), 1, 2, 0}, 1, SignalOp::kSet, stream); }),
              Refused("area 2"));
  EXPECT_THAT(Said([&] { WaitUntil(InPad(window, 1), Comparison::kEqual, 0, 1, stream); }),
              Refused("only on its own"));
  EXPECT_THAT(Said([&] { WaitUntil(InPad(window, 0), Comparison{6}, 0, 1, stream); }),
              Refused("comparison 6"));
  EXPECT_THAT(Said([&] { WaitUntil(InPad(window, 0), Comparison::kEqual, 0, -2, stream); }),
              Refused("source -2"));
  EXPECT_THAT(Said([&] { Put(InBuffer(window, 1, 1), other, size, stream); }),
              Refused("does not fit window"));
  EXPECT_THAT(Said([&] { Put(InBuffer(window, 0, 1), window.data(), 2, stream); }),
              Refused("overlap"));
  EXPECT_THAT(Said([&] { Get(nullptr, InBuffer(window, 1), 1, stream); }),
              Refused("destination is NULL"));
  EXPECT_THAT(Said([&] {
                PutWithSignal(InBuffer(window, 1), other, 9, InBuffer(window, 1, 8), 1,
                              SignalOp::kSet, stream);
              }),
              Refused("overlap"));
  EXPECT_THAT(Said([&] {
                PutWithSignal(InBuffer(window, 1), other, 8, InPad(window, 0), 1, SignalOp::kSet,
                              stream);
              }),
              Refused("same rank"));
  EXPECT_THAT(Said([&] { WriteValue32(InBuffer(window, 0, size), 1, stream); }),
              Refused("does not fit"));
  EXPECT_THAT(Said([&] { WriteValue32(InBuffer(window, 0, -4ULL), 1, stream); }),
              Refused("does not fit"));
  EXPECT_THAT(Said([&] { Memset32(InBuffer(window, 0, 4), 1, size / 4, stream); }),
              Refused("does not fit"));
  EXPECT_THAT(Said([&] { Memset32(InBuffer(window, 0), 1, 1ULL << 62, stream); }),
              Refused("out of range"));
  EXPECT_THAT(Pad(window, 1), ::testing::Each(0));
}

}  // namespace
}  // namespace symm::test

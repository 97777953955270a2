#include "tests/client/fixture.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

// Sums of sums, whose result shows the order of the calls: every element starts as 1.
void FillWithOnes(const Team& team, size_t count) {
  const std::vector<float> ones(count, 1);
  for (size_t rank = 0; rank < team.groups.size(); ++rank) {
    team.streams[rank].Copy(team.inputs[rank].data(), ones.data(), count * 4);
    team.streams[rank].Synchronize();
  }
}

void ExpectAll(const Team& team, size_t count, float value) {
  for (size_t rank = 0; rank < team.groups.size(); ++rank) {
    team.groups[rank].Synchronize(team.streams[rank].get());
    std::vector<float> sums(count);
    team.streams[rank].Copy(sums.data(), team.inputs[rank].data(), count * 4);
    team.streams[rank].Synchronize();
    EXPECT_EQ(std::ranges::count(sums, value), static_cast<ptrdiff_t>(count)) << sums[0];
  }
}

// Doubles the inputs of two ranks `times` times, changing stream and algorithm with each.
void DoubleOnTwoStreams(const Team& team, int rank, const Stream& second, int times, size_t count) {
  for (int i = 0; i < times; ++i) {
    const symm_stream_t stream = (times - i) % 2 == 1 ? team.streams[rank].get() : second.get();
    if (i % 2 == rank) Delay(team.groups[rank].info().device, 300, stream);
    AllReduce(team.inputs[rank], team.inputs[rank], count, DataType::kFloat32, Reduction::kSum,
              stream, {static_cast<Algorithm>(i % 5)});
  }
}

class Collectives : public DeviceTest {};
SYMM_ON_BOTH_BACKENDS(Collectives);

TEST_P(Collectives, OneThreadDrivesSeveralRanks) {
  const Team team(client_, Options(4), 256 << 10);
  for (int i = 0; i < 60; ++i) {
    ASSERT_EQ(team.Run(Case::Random(i, 256 << 10, team.groups[0].info().max_blocks)), "");
  }
}

TEST_P(Collectives, RunInTheOrderIssuedFromAnyStream) {
  if (on_gpu()) LoadProbes();
  const Team team(client_, Options(2), 64 << 10);
  const std::vector<Stream> seconds = StreamsFor(team.groups);
  FillWithOnes(team, 10'000);
  for (int rank = 0; rank < 2; ++rank) DoubleOnTwoStreams(team, rank, seconds[rank], 20, 10'000);
  ExpectAll(team, 10'000, 1 << 20);
}

TEST_P(Collectives, TwoGroupsRunAtOnceAtFullSizeInOppositeOrders) {
  const size_t bytes = on_gpu() ? 16 << 20 : 1 << 20;
  const Team first(client_, Options(2, "first"), bytes);
  const Team second(client_, Options(2, "second"), bytes);
  const Case call{.count = bytes / 4, .blocks = first.groups[0].info().max_blocks};
  first.Load(call);
  second.Load(call);
  for (const auto& [team, rank] : {std::pair{&first, 0}, {&second, 1}, {&second, 0}, {&first, 1}}) {
    for (int i = 0; i < 10; ++i) (*team)[rank].Launch(call, team->streams[rank].get());
  }
  EXPECT_EQ(first.Verify(call) + second.Verify(call), "");
}

using Threads = HostTest;

TEST_F(Threads, ShareOneClientForSetUpAndCalls) {
  std::vector<std::future<std::string>> ranks;
  ranks.reserve(8);
  for (int i = 0; i < 8; ++i) {
    ranks.push_back(InBackground([&, i] {
      const Stream stream(kHost);
      for (int round = 0; round < 10; ++round) {
        const Group group = client_.Join({std::to_string(i / 2), i % 2, 2, kHost});
        const Window input = group.Allocate(Case::Room(8192));
        const Window output = group.Rendezvous(client_.Allocate(kHost, Case::Room(8192)));
        const Seat seat{group, stream, input, output};
        const Case call = Case::Random(round, 8192, 2);
        seat.Load(call);
        seat.Launch(call, round % 2 == 0 ? stream.get() : nullptr);
        EXPECT_EQ(seat.Verify(call), "");
      }
    }));
  }
  for (auto& rank : ranks) EXPECT_EQ(rank.get(), "SYMM_OK");
}

class GpuCollectives : public ::testing::Test, protected WithDaemon {
 protected:
  void SetUp() override {
    SYMM_REQUIRE_GPU();
    LoadProbes();
  }
};

TEST_F(GpuCollectives, AGraphReplaysAThousandTimesWithSkewAndEagerCallsBetween) {
  const Team team(client_, {.name = "tp", .size = 2}, 64 << 10);
  for (int algorithm = 1; algorithm <= 4; ++algorithm) {
    Case call{.count = 3000, .algorithm = static_cast<Algorithm>(algorithm)};
    const Graph first(team.streams[0].get(), [&] { team[0].Launch(call, team.streams[0].get()); });
    const Graph second(team.streams[1].get(), [&] { team[1].Launch(call, team.streams[1].get()); });
    for (call.seed = 0; call.seed < 1000; ++call.seed) {
      team.Load(call);
      Delay(0, 20, team.streams[call.seed % 2].get());
      first.Replay(team.streams[0].get());
      second.Replay(team.streams[1].get());
      ASSERT_EQ(team.Verify(call), "");
      if (call.seed % 7 != 0) continue;
      ASSERT_EQ(team.Run(Case::Random(call.seed, 64 << 10, 8)), "");
    }
  }
}

TEST_F(GpuCollectives, CallsInOneCaptureKeepTheirOrderAcrossStreams) {
  const Team team(client_, {.name = "tp", .size = 2}, 64 << 10);
  const std::vector<Stream> seconds = StreamsFor(team.groups);
  std::vector<std::unique_ptr<Graph>> graphs;
  for (int rank = 0; rank < 2; ++rank) {
    const symm_stream_t origin = team.streams[rank].get();
    graphs.push_back(std::make_unique<Graph>(origin, [&] {
      WaitFor(origin, seconds[rank].get());
      DoubleOnTwoStreams(team, rank, seconds[rank], 10, 10'000);
      EXPECT_THAT(Said(symm_window_release(team.outputs[rank].get(), origin)),
                  IsError(SYMM_ERROR_INVALID_ARGUMENT, "being captured"));
      WaitFor(seconds[rank].get(), origin);
    }));
  }
  FillWithOnes(team, 10'000);
  for (int replay = 0; replay < 2; ++replay) {
    for (int rank = 0; rank < 2; ++rank) graphs[rank]->Replay(team.streams[rank].get());
  }
  ExpectAll(team, 10'000, 1 << 20);
}

TEST_F(GpuCollectives, WorkOnMemoryFromCudaMalloc) {
  const Team team(client_, {.name = "tp", .size = 2}, 0);
  constexpr size_t kCount = 3'000'001;
  std::array<void*, 2> memory{};
  for (int rank = 0; rank < 2; ++rank) {
    Must(SYMM_CU(Cuda(), cuMemAlloc, reinterpret_cast<CUdeviceptr*>(&memory[rank]), kCount * 2));
    Upload(team.streams[rank], memory[rank], InputOf(DataType::kFloat16, 1, rank, kCount));
  }
  for (int rank = 0; rank < 2; ++rank) {
    team.groups[rank].AllReduce(memory[rank], memory[rank], kCount, DataType::kFloat16,
                                Reduction::kSum, team.streams[rank].get());
  }
  for (int rank = 0; rank < 2; ++rank) {
    EXPECT_EQ(Difference(DataType::kFloat16, Download(team.streams[rank], memory[rank], kCount * 2),
                         ExpectedSum(DataType::kFloat16, 1, 2, kCount)),
              "");
  }
  for (void* each : memory) Cuda().cuMemFree(reinterpret_cast<CUdeviceptr>(each));
}

TEST_F(GpuCollectives, AreRightOnBothSidesOfFourGibibytes) {
  constexpr size_t kBytes = (size_t{4} << 30) + 16;
  constexpr size_t kProbe = 32;  // Around each boundary. The last one's second half is a guard.
  const Team team(client_, {.name = "tp", .size = 2}, kBytes);
  const size_t places[] = {0, (size_t{2} << 30) - 16, (size_t{4} << 30) - 32, kBytes - 16};
  for (int form = 0; form < 8; ++form) {
    const auto at = [&](int rank, size_t place) {
      return static_cast<char*>(team.inputs[rank].data()) + place;
    };
    for (int rank = 0; rank < 2; ++rank) {
      for (const size_t place : places) {
        Upload(team.streams[rank], at(rank, place),
               InputOf(DataType::kFloat32, place + form, rank, kProbe / 4));
      }
    }
    const CallOptions options{static_cast<Algorithm>(1 + (form / 2))};
    for (int rank = 0; rank < 2; ++rank) {
      const symm_stream_t stream = team.streams[rank].get();
      if (const Window& window = team.inputs[rank]; form % 2 == 0) {
        AllReduce(window, window, kBytes / 4, DataType::kFloat32, Reduction::kSum, stream, options);
      } else {
        team.groups[rank].AllReduce(window.data(), window.data(), kBytes / 4, DataType::kFloat32,
                                    Reduction::kSum, stream, options);
      }
    }
    for (const size_t place : places) {
      Bytes expected = InputOf(DataType::kFloat32, place + form, 1, kProbe / 4);
      std::copy_n(ExpectedSum(DataType::kFloat32, place + form, 2, kProbe / 4).begin(),
                  std::min(kProbe, kBytes - place), expected.begin());
      EXPECT_EQ(
          Difference(DataType::kFloat32, Download(team.streams[1], at(1, place), kProbe), expected),
          "")
          << "form " << form << " at " << place;
    }
    team.groups[0].Synchronize(team.streams[0].get());
  }
}

}  // namespace
}  // namespace symm::test

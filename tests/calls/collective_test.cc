#include "tests/client/fixture.h"
#include "tests/support/gpu.h"
#include "tests/support/numbers.h"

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
  for (int i = 0; i < 300; ++i) {
    ASSERT_EQ(team.Run(Case::Random(i, 256 << 10, team.groups[0].info().max_blocks)), "");
  }
}

// Rank 0's sum cannot end before rank 1 begins, which is after rank 0's second call.
TEST_P(Collectives, CopyAnInputOnlyAfterTheGroupsEarlierCalls) {
  const Team team(client_, Options(2), 4096);
  const Stream others[] = {Stream(device()), Stream(device())};
  const auto data = [&](int rank) { return static_cast<int32_t*>(team.inputs[rank].data()); };
  std::vector<int32_t> values[] = {{1, 2}, {10, 20}};
  for (int rank = 0; rank < 2; ++rank) {
    team.streams[rank].Copy(data(rank), values[rank].data(), 2 * sizeof(int32_t));
    team.streams[rank].Synchronize();
  }
  for (int rank = 0; rank < 2; ++rank) {
    int32_t* const at = data(rank);
    team.groups[rank].AllReduce(at, at, 2, DataType::kInt32, Reduction::kSum,
                                team.streams[rank].get());
    AllToAll(team.groups[rank], at, at, 1, DataType::kInt32, others[rank].get(),
             {.may_copy_input = true});
  }
  for (int rank = 0; rank < 2; ++rank) team.groups[rank].Synchronize(others[rank].get());
  for (int rank = 0; rank < 2; ++rank) {
    others[rank].Copy(values[rank].data(), data(rank), 2 * sizeof(int32_t));
    others[rank].Synchronize();
    EXPECT_THAT(values[rank], ::testing::Each(11 * (rank + 1)));
  }
}

TEST_P(Collectives, CopyAnInputThatTheyOverwriteIfAllowed) {
  const Team team(client_, Options(2), 4096);
  const CallOptions how{.may_copy_input = true};
  const std::vector<uint64_t> ones{1, 1};
  const auto data = [&](int rank) { return static_cast<int32_t*>(team.inputs[rank].data()); };
  std::vector<int32_t> values[] = {{1, 2, 3, 4, 5, 6, 7}, {10, 20, 30, 40, 50, 60, 70}};
  for (int rank = 0; rank < 2; ++rank) {
    team.streams[rank].Copy(data(rank), values[rank].data(), 7 * sizeof(int32_t));
    team.streams[rank].Synchronize();
  }
  for (int rank = 0; rank < 2; ++rank) {
    const Group& group = team.groups[rank];
    const symm_stream_t on = team.streams[rank].get();
    int32_t* const at = data(rank);
    AllToAll(group, at, at, 1, DataType::kInt32, on, how);
    AllToAllV(group, at + 2, at + 2, {ones}, {ones}, DataType::kInt32, on, how);
    group.AllReduce(at + 4, at + 5, 2, DataType::kInt32, Reduction::kSum, on, how);
  }
  for (int rank = 0; rank < 2; ++rank) team.groups[rank].Synchronize(team.streams[rank].get());
  for (int rank = 0; rank < 2; ++rank) {
    team.streams[rank].Copy(values[rank].data(), data(rank), 7 * sizeof(int32_t));
    team.streams[rank].Synchronize();
  }
  EXPECT_THAT(values[0], ::testing::ElementsAre(1, 10, 3, 30, 5, 55, 66));
  EXPECT_THAT(values[1], ::testing::ElementsAre(2, 20, 4, 40, 50, 55, 66));
  // Peers reach a window directly, so no rank can put a copy in its place.
  EXPECT_THAT(Said([&] {
                AllToAll(team.groups[0], team.inputs[0], team.inputs[0], 1, DataType::kInt32,
                         nullptr, how);
              }),
              HasSubstr("cannot work in place"));
}

TEST_P(Collectives, RunInTheOrderIssuedFromAnyStream) {
  if (on_gpu()) LoadProbes();
  const Team team(client_, Options(2), 64 << 10);
  const std::vector<Stream> seconds = StreamsFor(team.groups);
  FillWithOnes(team, 10'000);
  for (int rank = 0; rank < 2; ++rank) DoubleOnTwoStreams(team, rank, seconds[rank], 20, 10'000);
  ExpectAll(team, 10'000, 1 << 20);
}

TEST_P(Collectives, AWeightedSumHasEachRanksWeightInEveryAlgorithm) {
  constexpr size_t kCount = 10'001;
  constexpr DataType kType = DataType::kFloat32;
  const Team team(client_, Options(3), 64 << 10);
  const auto sum = [&](int rank, int algorithm) {
    AllReduce(team.inputs[rank], team.inputs[rank], kCount, kType, Reduction::kWeightedSum,
              team.streams[rank].get(), {static_cast<Algorithm>(algorithm)});
  };
  EXPECT_THAT(Said([&] { sum(0, 0); }),
              IsError(SYMM_ERROR_INVALID_ARGUMENT, "no weights of float32"));
  for (int algorithm = 0; algorithm < 5; ++algorithm) {
    for (int rank = 0; rank < 3; ++rank) {
      const std::vector<float> values(kCount, static_cast<float>(1 << (4 * rank)));
      team.streams[rank].Copy(team.inputs[rank].data(), values.data(), kCount * 4);
      team.streams[rank].Synchronize();
    }
    for (int rank = 0; rank < 3; ++rank) {
      // Rank 2's is its first element, 256.
      const auto weight = static_cast<float>(rank + algorithm);
      team.groups[rank].ShareWeight(rank == 2 ? team.inputs[rank].data() : &weight, kType,
                                    rank == 2, team.streams[rank].get());
      EXPECT_TRUE(rank == 2 || !team.groups[rank].Idle());
    }
    for (int rank = 0; rank < 3; ++rank) sum(rank, algorithm);
    ExpectAll(team, kCount, static_cast<float>(algorithm + (16 * (1 + algorithm)) + (256 * 256)));
    EXPECT_TRUE(team.groups[0].Idle());
  }
}

// Rank r has elements of r + 2 and a weight of r + 1, in whole vectors, as the lean kernels need.
void CheckWeightedSums(const Team& team, DataType type, Algorithm algorithm) {
  constexpr size_t kPart = 512;
  const int ranks = static_cast<int>(team.groups.size());
  std::vector<std::array<Array, 3>> arrays;
  for (int rank = 0; rank < ranks; ++rank) {
    Arena arena(team[rank], 0);
    arrays.push_back({arena.Add(type, Numbers(kPart * ranks, rank + 2)), arena.Add(type, kPart),
                      arena.Add(type, kPart)});
  }
  constexpr Reduction kHow = Reduction::kWeightedSum;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto& [whole, scattered, reduced] = arrays[rank];
    const Group& group = team.groups[rank];
    const symm_stream_t stream = team.streams[rank].get();
    const uint64_t weight = Encode(type, rank + 1);
    const Operand input = whole.operand(true);
    group.ShareWeight(&weight, type, false, stream);
    ReduceScatter(group, input, scattered.data(), kPart, type, kHow, stream,
                  {std::min(algorithm, Algorithm::kOneShot)});
    Reduce(group, input, reduced.operand(true), kPart, type, kHow, 1, stream,
           {std::min(algorithm, Algorithm::kTwoShot)});
    AllReduce(group, input, input, kPart * ranks, type, kHow, stream, {algorithm});
  }
  for (int rank = 0; rank < ranks; ++rank) ASSERT_EQ(Verdict(team, rank), "SYMM_OK");
  const int sum = ranks * (ranks + 1) * (ranks + 2) / 3;
  for (const auto& [whole, scattered, reduced] : arrays) {
    EXPECT_TRUE(whole.Get() == Numbers(kPart * ranks, sum));
    EXPECT_TRUE(scattered.Get() == Numbers(kPart, sum));
  }
  EXPECT_TRUE(arrays[1][2].Get() == Numbers(kPart, sum));
}

TEST_P(Collectives, AWeightedSumMatchesWeightsToRanksInGroupsOfAnySize) {
  for (const int ranks : {2, 3, 4, 8}) {
    const Team team(client_, Options(ranks), 64 << 10);
    for (const DataType type : {DataType::kFloat32, DataType::kFloat16, DataType::kBfloat16}) {
      for (int algorithm = 0; algorithm < 5; ++algorithm)
        CheckWeightedSums(team, type, static_cast<Algorithm>(algorithm));
    }
  }
}

TEST_P(Collectives, TwoGroupsRunAtOnceAtFullSizeInOppositeOrders) {
  const size_t bytes = on_gpu() ? 16 << 20 : 1 << 20;
  for (const int ranks : {2, on_gpu() ? 8 : 3}) {
    const Team first(client_, Options(ranks, "first"), bytes);
    const Team second(client_, Options(ranks, "second"), bytes);
    const Case call{.count = bytes / 4, .blocks = first.groups[0].info().max_blocks};
    first.Load(call);
    second.Load(call);
    for (int turn = 0; turn < 2 * ranks; ++turn) {
      const int rank = turn % ranks;
      const Team& team = (rank + (turn / ranks)) % 2 == 0 ? first : second;
      for (int i = 0; i < 10; ++i) team[rank].Launch(call, team.streams[rank].get());
    }
    EXPECT_EQ(first.Verify(call) + second.Verify(call), "");
  }
}

TEST_P(Collectives, RanksNeedNotAgreeOnWhetherACallOverlaps) {
  constexpr size_t kCount = 1 << 20;
  const Team team(client_, Options(2), kCount * 4);
  FillWithOnes(team, kCount);
  for (int i = 0; i < 8; ++i) {
    for (int rank = 0; rank < 2; ++rank) {
      AllReduce(team.inputs[rank], team.inputs[rank], kCount, DataType::kFloat32, Reduction::kSum,
                team.streams[rank].get(), {.overlaps = (i >> rank & 1) != 0});
    }
  }
  ExpectAll(team, kCount, 1 << 8);
}

TEST_P(Collectives, RanksWithNoDataMayPassNull) {
  const Team team(client_, Options(2), 64);
  Upload(team.streams[1], team.inputs[1].data(), Bytes(8, std::byte{3}));
  Upload(team.streams[0], team.inputs[0].data(), Bytes(8, std::byte{0}));
  for (int rank = 0; rank < 2; ++rank) {
    const symm_stream_t stream = team.streams[rank].get();
    void* data = team.inputs[rank].data();
    Scatter(team.groups[rank], rank == 1 ? data : nullptr, team.outputs[rank].data(), 4,
            DataType::kInt8, 1, stream);
    Gather(team.groups[rank], team.outputs[rank].data(), rank == 0 ? data : nullptr, 4,
           DataType::kInt8, 0, stream);
    AllToAll(team.groups[rank], nullptr, nullptr, 0, DataType::kInt8, stream);
  }
  EXPECT_EQ(Download(team.streams[0], team.inputs[0].data(), 8), Bytes(8, std::byte{3}));
}

TEST_P(Collectives, ARootBroadcastsAThousandTimesWhileOneReceiverLags) {
  if (on_gpu()) LoadProbes();
  constexpr size_t kBytes = 48;
  const Team team(client_, Options(3), 1000 * kBytes);
  const Bytes messages = InputOf(DataType::kUint64, 4, 0, 1000 * kBytes / 8);
  Upload(team.streams[0], team.inputs[0].data(), messages);
  for (int i = 0; i < 1000; ++i) {
    if (i % 20 == 0) Delay(device(), 300, team.streams[2].get());
    for (int rank = 0; rank < 3; ++rank) {
      const auto at = [&](const Window& window) {
        return static_cast<char*>(window.data()) + (i * kBytes);
      };
      Broadcast(team.groups[rank], at(team.inputs[rank]), at(team.outputs[rank]), kBytes,
                DataType::kUint8, 0, team.streams[rank].get(),
                {i % 7 == 0 ? Algorithm::kOneShot : Algorithm::kPush});
    }
  }
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(Download(team.streams[rank], team.outputs[rank].data(), messages.size()), messages);
  }
}

// Each call has a place of its own in the windows, so nothing but the protocol holds a rank back.
TEST_P(Collectives, TenThousandOfChangingSizeSurviveALaggingRank) {
  if (on_gpu()) LoadProbes();
  constexpr int kCalls = 10'000;
  constexpr size_t kStride = 1021;
  constexpr DataType kType = DataType::kInt32;
  const Team team(client_, Options(2), kCalls * kStride * 4);
  const Bytes sums = ExpectedSum(kType, 1, 2, kCalls * kStride);
  std::vector<Bytes> inputs;
  for (int rank = 0; rank < 2; ++rank) {
    inputs.push_back(InputOf(kType, 1, rank, kCalls * kStride));
    Upload(team.streams[rank], team.inputs[rank].data(), inputs.back());
  }
  Bytes expected;
  for (int i = 0; i < kCalls; ++i) {
    const size_t count = 1 + ((static_cast<size_t>(i) * 7919 % kStride) >> (i % 5 * 2));
    const size_t at = expected.size();
    const Bytes& result = i % 3 == 0 ? inputs[0] : sums;
    expected.insert(expected.end(), result.data() + at, result.data() + at + (count * 4));
    if (i % 100 == 0) Delay(device(), 200, team.streams[1].get());
    for (int rank = 0; rank < 2; ++rank) {
      const char* from = static_cast<char*>(team.inputs[rank].data()) + at;
      char* to = static_cast<char*>(team.outputs[rank].data()) + at;
      const symm_stream_t stream = team.streams[rank].get();
      if (i % 3 == 0) {
        Broadcast(team.groups[rank], from, to, count, kType, 0, stream,
                  {static_cast<Algorithm>(i % 4)});
      } else {
        team.groups[rank].AllReduce(from, to, count, kType, Reduction::kSum, stream,
                                    {static_cast<Algorithm>(i % 7 % 5)});
      }
    }
  }
  EXPECT_EQ(Difference(kType, Download(team.streams[1], team.outputs[1].data(), expected.size()),
                       expected),
            "");
}

TEST_P(Collectives, ThatDisagreeShowBothSidesOnEveryRank) {
  using Counts = std::vector<uint64_t>;
  using Call = std::function<void(const Seat&, int rank, symm_stream_t)>;
  constexpr DataType kType = DataType::kInt32;
  const std::vector<std::tuple<Call, std::string, std::string>> calls = {
      {[](const Seat& s, int rank, symm_stream_t on) {
         (rank == 0 ? AllGather : AllToAll)(s.group, s.input, s.output, 4, kType, on, {});
       },
       "all_gather(4 x int32", "all_to_all(4 x int32"},
      {[](const Seat& s, int rank, symm_stream_t on) {
         Broadcast(s.group, s.input, s.output, 4, kType, rank, on);
       },
       "root 0", "root 1"},
      {[](const Seat& s, int rank, symm_stream_t on) {
         ReduceScatter(s.group, s.input, s.output, 4, kType,
                       rank == 0 ? Reduction::kMin : Reduction::kMax, on);
       },
       "int32, min", "int32, max"},
      {[](const Seat& s, int rank, symm_stream_t on) {
         AllReduce(s.input, s.output, 4, kType, Reduction::kScaledSum, on, {.scale = 2.0 + rank});
       },
       "scaled_sum by 2,", "scaled_sum by 3,"},
      {[](const Seat& s, int rank, symm_stream_t on) {
         ReduceScatterLastDim(s.group, s.input, s.output, 2 << rank, 8 >> rank, kType,
                              Reduction::kSum, on);
       },
       "in 2 rows", "in 4 rows"},
      {[](const Seat& s, int rank, symm_stream_t on) {
         AllGather(s.group, s.input, {s.output, 64U * rank}, 4, kType, on,
                   {Algorithm::kCopyEngine});
       },
       "window 2 at 0", "window 2 at 64"},
      {[](const Seat& s, int rank, symm_stream_t on) {
         AllToAllV(s.group, s.input, s.output, {Counts{1, rank == 0 ? 5U : 1U}},
                   {Counts{rank == 1 ? 6U : 1U, 1}}, kType, on);
       },
       "rank 0 called all_to_all_v(5 x", "rank 1 called all_to_all_v(6 x"},
      {[](const Seat& s, int rank, symm_stream_t on) {
         ReduceScatterV(s.group, s.input.data(), s.output.data(), {Counts{7U + rank, 2}}, kType,
                        Reduction::kSum, on);
       },
       "reduce_scatter_v(7 x", "reduce_scatter_v(8 x"},
  };
  for (const auto& [call, first, second] : calls) {
    const Team team(client_, Options(2), 4096);
    for (int rank = 0; rank < 2; ++rank)
      Said([&] { call(team[rank], rank, team.streams[rank].get()); });
    for (int rank = 0; rank < 2; ++rank) {
      EXPECT_THAT(Said([&] { team.groups[rank].Synchronize(team.streams[rank].get()); }),
                  ::testing::AllOf(IsError(SYMM_ERROR_MISMATCH, first), HasSubstr(second)));
    }
  }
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

TEST_F(GpuCollectives, TransfersAndSignalsReplayFromAGraph) {
  constexpr size_t kBytes = 300'000;
  const Team team(client_, {.name = "tp", .size = 2}, kBytes);
  std::vector<std::unique_ptr<Graph>> graphs;
  for (int rank = 0; rank < 2; ++rank) {
    const symm_stream_t stream = team.streams[rank].get();
    // The ranks swap their inputs and put them back, through a second window.
    graphs.push_back(std::make_unique<Graph>(stream, [&] {
      Batch()
          .Send(team.inputs[rank].data(), kBytes, DataType::kUint8, 1 - rank)
          .Receive(team.outputs[rank].data(), kBytes, DataType::kUint8, 1 - rank)
          .Launch(team.groups[rank], stream);
      SignalBarrier(team.inputs[rank], 0, stream);
      Put(InBuffer(team.inputs[rank], 1 - rank, 4), team.outputs[rank].data(), kBytes, stream);
      WriteValue32(InBuffer(team.inputs[rank], 1 - rank), 7, stream);
      PutSignal(team.inputs[rank], 1 - rank, 1, stream);
      WaitSignal(team.inputs[rank], 1 - rank, 1, stream);
    }));
  }
  for (int replay = 0; replay < 20; ++replay) {
    for (int rank = 0; rank < 2; ++rank)
      Upload(team.streams[rank], team.inputs[rank].data(),
             InputOf(DataType::kUint8, replay, rank, kBytes));
    for (int rank = 0; rank < 2; ++rank) graphs[rank]->Replay(team.streams[rank].get());
    for (int rank = 0; rank < 2; ++rank) {
      Bytes expected = InputOf(DataType::kUint8, replay, rank, kBytes);
      expected.insert(expected.begin(), {std::byte{7}, {}, {}, {}});
      ASSERT_TRUE(Download(team.streams[rank], team.inputs[rank].data(), kBytes + 4) == expected);
    }
  }
}

TEST_F(GpuCollectives, MoveWhatLiesBeyondFourGibibytes) {
  constexpr size_t kPart = (size_t{2} << 30) + 32;
  const Team team(client_, {.name = "tp", .size = 2}, 2 * kPart);
  const size_t places[] = {0, kPart - 64};
  const auto at = [](const Window& window, size_t offset) {
    return static_cast<char*>(window.data()) + offset;
  };
  uint64_t seed = 0;
  for (const Op op : {Op::kAllToAll, Op::kAllToAllV, Op::kReduceScatter}) {
    for (const bool on_windows : {true, false}) {
      seed += 10;
      for (int i = 0; i < 8; ++i) {
        const int rank = i / 4;
        Upload(team.streams[rank], at(team.inputs[rank], (i / 2 % 2 * kPart) + places[i % 2]),
               InputOf(DataType::kInt8, seed + (i % 4), rank, 64));
      }
      const std::vector<uint64_t> counts(2, kPart);
      for (int rank = 0; rank < 2; ++rank) {
        const Operand from =
            on_windows ? Operand(team.inputs[rank]) : Operand(team.inputs[rank].data());
        const Operand to = team.outputs[rank].data();
        const symm_stream_t stream = team.streams[rank].get();
        if (op == Op::kAllToAll)
          AllToAll(team.groups[rank], from, to, kPart, DataType::kInt8, stream);
        if (op == Op::kAllToAllV)
          AllToAllV(team.groups[rank], from, to, {counts}, {counts}, DataType::kInt8, stream);
        if (op == Op::kReduceScatter)
          ReduceScatter(team.groups[rank], from, to, kPart, DataType::kInt8, Reduction::kSum,
                        stream);
      }
      for (int i = 0; i < 2; ++i) {
        const bool sums = op == Op::kReduceScatter;
        EXPECT_EQ(
            Download(team.streams[1], at(team.outputs[1], (sums ? 0 : kPart) + places[i]), 64),
            sums ? ExpectedSum(DataType::kInt8, seed + 2 + i, 2, 64)
                 : InputOf(DataType::kInt8, seed + 2 + i, 1, 64));
        if (sums) continue;
        EXPECT_EQ(Download(team.streams[0], at(team.outputs[0], kPart + places[i]), 64),
                  InputOf(DataType::kInt8, seed + i, 1, 64));
      }
      team.groups[0].Synchronize(team.streams[0].get());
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

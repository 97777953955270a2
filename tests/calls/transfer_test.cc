#include <random>

#include "tests/client/fixture.h"
#include "tests/support/gpu.h"

namespace symm::test {
namespace {

constexpr DataType kByte = DataType::kUint8;

char* At(const Window& window, size_t offset = 0) {
  return static_cast<char*>(window.data()) + offset;
}

class Transfers : public DeviceTest {};
SYMM_ON_BOTH_BACKENDS(Transfers);

// Random messages between random ranks. Each rank lists all its sends before any receive.
TEST_P(Transfers, BatchesInWhichEveryRankSendsFirstArriveInOrder) {
  constexpr size_t kRoom = 6 << 20;
  for (const int ranks : {1, 2, 5}) {
    const Team team(client_, Options(ranks), kRoom);
    std::vector<Bytes> inputs;
    for (int rank = 0; rank < ranks; ++rank) {
      inputs.push_back(InputOf(DataType::kUint64, 1, rank, kRoom / 8));
      Upload(team.streams[rank], team.inputs[rank].data(), inputs.back());
    }
    std::mt19937_64 random(ranks);
    for (int round = 0; round < 12; ++round) {
      std::vector<Batch> batches(ranks);
      std::vector<std::function<void()>> receives;
      std::vector<Bytes> expected(ranks);
      for (int message = 0; message < 12; ++message) {
        const int from = static_cast<int>(random() % ranks);
        const int to = static_cast<int>(random() % ranks);
        const size_t bytes = random() % (message == 0 ? 3 << 20 : (256 << 10) >> (random() % 19));
        const size_t start = round % 2 == 0 ? random() % 4096 : 0;
        batches[from].Send(At(team.inputs[from], start), bytes, kByte, to);
        receives.emplace_back([&, from, to, bytes, at = expected[to].size()] {
          batches[to].Receive(At(team.outputs[to], at), bytes, kByte, from);
        });
        expected[to].insert(expected[to].end(), inputs[from].data() + start,
                            inputs[from].data() + start + bytes);
        expected[to].resize(
            (expected[to].size() + 32) / (1 + round % 2 * 15) * (1 + round % 2 * 15),
            Case::kGuardValue);
      }
      for (const auto& receive : receives) receive();
      for (int rank = 0; rank < ranks; ++rank) {
        Upload(team.streams[rank], team.outputs[rank].data(),
               Bytes(expected[rank].size(), Case::kGuardValue));
      }
      for (int rank = 0; rank < ranks; ++rank)
        batches[rank].Launch(team.groups[rank], team.streams[rank].get());
      for (int rank = 0; rank < ranks; ++rank) {
        team.groups[rank].Synchronize(team.streams[rank].get());
        ASSERT_EQ(Difference(kByte,
                             Download(team.streams[rank], team.outputs[rank].data(),
                                      expected[rank].size()),
                             expected[rank]),
                  "")
            << "rank " << rank << " of " << ranks << ", round " << round;
      }
      ASSERT_EQ(team.Run(Case::Random(round, 4096, 1)), "");
      for (int rank = 0; rank < ranks; ++rank)
        Upload(team.streams[rank], team.inputs[rank].data(), inputs[rank]);
    }
  }
}

// Rank 1 takes rank 0's message only after rank 2's, which waits for rank 0's other one.
TEST_P(Transfers, ABlockedSendHoldsUpNoOtherInItsBatch) {
  constexpr size_t kBytes = 12 << 20;
  const Team team(client_, Options(3), kBytes);
  const Bytes message = InputOf(kByte, 5, 0, kBytes);
  Upload(team.streams[0], team.inputs[0].data(), message);
  const auto stream = [&](int rank) { return team.streams[rank].get(); };
  Batch()
      .Send(At(team.inputs[0]), kBytes, kByte, 1)
      .Send(At(team.inputs[0]), kBytes, kByte, 2)
      .Launch(team.groups[0], stream(0));
  Receive(team.groups[2], At(team.inputs[2]), kBytes, kByte, 0, stream(2));
  Send(team.groups[2], At(team.inputs[2]), kBytes, kByte, 1, stream(2));
  Receive(team.groups[1], At(team.inputs[1]), kBytes, kByte, 2, stream(1));
  Receive(team.groups[1], At(team.outputs[1]), kBytes, kByte, 0, stream(1));
  team.groups[1].Synchronize(stream(1));
  EXPECT_EQ(Difference(kByte, Download(team.streams[1], At(team.inputs[1]), kBytes), message), "");
  EXPECT_EQ(Difference(kByte, Download(team.streams[1], At(team.outputs[1]), kBytes), message), "");
}

TEST_P(Transfers, KeepTheirOrderAsTheChunkNumberWraps) {
  constexpr int kMessages = 4352;
  const Team team(client_, Options(2), kMessages * 4);
  const Bytes messages = InputOf(DataType::kUint32, 9, 0, kMessages);
  Upload(team.streams[0], team.inputs[0].data(), messages);
  for (int first = 0; first < kMessages; first += SYMM_MAX_TRANSFERS) {
    Batch sends;
    for (int i = first; i < first + SYMM_MAX_TRANSFERS; ++i)
      sends.Send(At(team.inputs[0], i * 4), 1, DataType::kUint32, 1);
    sends.Launch(team.groups[0], team.streams[0].get());
    for (int i = first; i < first + SYMM_MAX_TRANSFERS; ++i) {
      Receive(team.groups[1], At(team.outputs[1], i * 4), 1, DataType::kUint32, 0,
              team.streams[1].get());
    }
  }
  EXPECT_EQ(Download(team.streams[1], At(team.outputs[1]), messages.size()), messages);
}

// Each rank lists all its sends first. Rank 2 has so few that they are one launch.
TEST_P(Transfers, ABatchMayBeOfAnyLength) {
  constexpr int kRanks = 3;
  constexpr size_t kMessages = 1500;
  const Team team(client_, Options(kRanks), kMessages);
  std::vector<Bytes> inputs;
  for (int rank = 0; rank < kRanks; ++rank) {
    inputs.push_back(InputOf(kByte, 3, rank, kMessages));
    Upload(team.streams[rank], team.inputs[rank].data(), inputs.back());
  }
  std::mt19937 random(7);
  std::vector<Batch> batches(kRanks);
  std::vector<std::tuple<int, int, size_t>> receives;
  std::vector<Bytes> expected(kRanks);
  for (size_t message = 0; message < kMessages; ++message) {
    const int choices = message % 8 == 0 ? kRanks : 2;
    const int from = static_cast<int>(random() % choices);
    const int to = static_cast<int>(random() % choices);
    batches[from].Send(At(team.inputs[from], message), 1, kByte, to);
    receives.emplace_back(from, to, expected[to].size());
    expected[to].push_back(inputs[from][message]);
  }
  for (const auto& [from, to, at] : receives)
    batches[to].Receive(At(team.outputs[to], at), 1, kByte, from);
  for (int rank = 0; rank < kRanks; ++rank)
    batches[rank].Launch(team.groups[rank], team.streams[rank].get());
  for (int rank = 0; rank < kRanks; ++rank) {
    team.groups[rank].Synchronize(team.streams[rank].get());
    EXPECT_EQ(Download(team.streams[rank], At(team.outputs[rank]), expected[rank].size()),
              expected[rank]);
  }
}

// Rank 0 takes rank 1's message only after its own has landed on that message's memory.
TEST_P(Transfers, ASendGivesWhatItsMemoryHadBeforeTheBatch) {
  constexpr size_t kBytes = 12 << 20;
  constexpr size_t kShift = 1001;
  const Team team(client_, Options(2), kBytes + kShift);
  const Bytes first = InputOf(kByte, 4, 0, kBytes);
  const Bytes second = InputOf(kByte, 4, 1, kBytes);
  Upload(team.streams[0], At(team.inputs[0]), first);
  Upload(team.streams[1], At(team.inputs[1], kShift), second);
  Batch()
      .Send(At(team.inputs[1], kShift), kBytes, kByte, 0)
      .Receive(At(team.inputs[1]), kBytes, kByte, 0)
      .Launch(team.groups[1], team.streams[1].get());
  Send(team.groups[0], At(team.inputs[0]), kBytes, kByte, 1, team.streams[0].get());
  Receive(team.groups[0], At(team.outputs[0]), kBytes, kByte, 1, team.streams[0].get());
  team.groups[0].Synchronize(team.streams[0].get());
  EXPECT_EQ(Difference(kByte, Download(team.streams[0], At(team.outputs[0]), kBytes), second), "");
  EXPECT_EQ(Difference(kByte, Download(team.streams[1], At(team.inputs[1]), kBytes), first), "");
}

// As torch.distributed.pipelining warms up: one tensor takes a message from each neighbour.
TEST_P(Transfers, ReceivesMayOverlapEachOther) {
  const Team team(client_, Options(3), 8);
  const Bytes message = InputOf(kByte, 6, 0, 8);
  Batch middle;
  for (const int neighbour : {0, 2}) {
    Upload(team.streams[neighbour], At(team.inputs[neighbour]), message);
    Send(team.groups[neighbour], At(team.inputs[neighbour]), 8, kByte, 1,
         team.streams[neighbour].get());
    middle.Receive(At(team.outputs[1]), 8, kByte, neighbour);
  }
  middle.Launch(team.groups[1], team.streams[1].get());
  team.groups[1].Synchronize(team.streams[1].get());
  EXPECT_EQ(Download(team.streams[1], At(team.outputs[1]), 8), message);
}

TEST_P(Transfers, ASenderMayLeaveBeforeASmallMessageIsTaken) {
  Team team(client_, Options(2), 4096);
  const Bytes message = InputOf(kByte, 2, 0, 100);
  Upload(team.streams[0], team.inputs[0].data(), message);
  Send(team.groups[0], At(team.inputs[0]), 100, kByte, 1, team.streams[0].get());
  team.groups[0].Leave();
  Receive(team.groups[1], At(team.outputs[1]), 100, kByte, 0, team.streams[1].get());
  EXPECT_EQ(Download(team.streams[1], At(team.outputs[1]), 100), message);
  EXPECT_THAT(
      Said([&] {
        Receive(team.groups[1], At(team.outputs[1]), 100, kByte, 0, team.streams[1].get());
        team.groups[1].Synchronize(team.streams[1].get());
      }),
      IsError(SYMM_ERROR_PEER_GONE, "rank 0 left the group without finishing its side of a send"));
}

TEST_P(Transfers, ADifferentCountOrTypeIsAnErrorOnBothSides) {
  for (const auto& [count, type, shown] : {std::tuple{1000, DataType::kFloat32, "1000 x float32"},
                                           {2 << 20, DataType::kInt32, "2097152 x int32"}}) {
    const Team team(client_, Options(2), 8 << 20);
    const std::string sent = Said([&] {
      Send(team.groups[0], At(team.inputs[0]), 2 << 20, DataType::kFloat32, 1,
           team.streams[0].get());
    });
    Said([&] {
      Receive(team.groups[1], At(team.outputs[1]), count, type, 0, team.streams[1].get());
    });
    Said([&] { team.streams[1].Synchronize(); });
    Said([&] { team.groups[0].Barrier(team.streams[0].get()); });
    EXPECT_EQ(sent, "SYMM_OK");
    for (const int rank : {0, 1}) {
      EXPECT_THAT(Said([&] { team.groups[rank].Synchronize(team.streams[rank].get()); }),
                  IsError(SYMM_ERROR_MISMATCH,
                          std::string("rank 0 sent 2097152 x float32, rank 1 expected ") + shown));
    }
  }
}

TEST_P(Transfers, AReceiveWithNoSendEndsAtTheDeadline) {
  const Team team(client_, Options(3), 64);
  team.groups[0].SetTimeout(std::chrono::milliseconds(20));
  EXPECT_THAT(Said([&] {
                Receive(team.groups[0], At(team.outputs[0]), 0, kByte, 2, team.streams[0].get());
                team.groups[0].Synchronize(team.streams[0].get());
              }),
              IsError(SYMM_ERROR_TIMEOUT, "rank 2 is late for its side of a send or receive"));
}

TEST_P(Transfers, BadOnesAreRefused) {
  const Team team(client_, Options(2), 4096);
  char* data = At(team.inputs[0]);
  const auto launch = [&](std::vector<symm_transfer_t> batch) {
    return Said(
        symm_send_receive(team.groups[0].get(), batch.data(), batch.size(), team.streams[0].get()));
  };
  const auto refused = [](const char* text) { return IsError(SYMM_ERROR_INVALID_ARGUMENT, text); };
  const symm_transfer_t good{SYMM_SEND, 1, data, 8, SYMM_INT32};
  EXPECT_EQ(launch({}), "SYMM_OK");
  EXPECT_THAT(launch({good, {3, 1, data, 8, SYMM_INT32}}), refused("transfer 1: direction 3"));
  EXPECT_THAT(launch({{SYMM_SEND, 2, data, 8, SYMM_INT32}}),
              refused("peer 2 is out of range: use 0 to 1"));
  EXPECT_THAT(launch({{SYMM_SEND, 1, data, 8, 0}}), refused("dtype 0"));
  EXPECT_THAT(launch({{SYMM_SEND, 1, data + 1, 8, SYMM_INT32}}), refused("misaligned"));
  EXPECT_THAT(launch({{SYMM_SEND, 1, nullptr, 8, SYMM_INT32}}), refused("data is NULL"));
  EXPECT_THAT(launch({{SYMM_SEND, 1, data, ~0ULL, SYMM_INT32}}),
              refused("count 18446744073709551615 is out"));
  EXPECT_THAT(launch({{SYMM_SEND, 0, data, 8, SYMM_INT32}}), refused("in the same batch"));
  EXPECT_THAT(
      launch({{SYMM_SEND, 0, data, 8, SYMM_INT32}, {SYMM_RECEIVE, 0, data + 64, 7, SYMM_INT32}}),
      refused("with its count and type"));
  EXPECT_THAT(Said(symm_send_receive(team.groups[0].get(), nullptr, 1, nullptr)),
              refused("is NULL"));
}

}  // namespace
}  // namespace symm::test

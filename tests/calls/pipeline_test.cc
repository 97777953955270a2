#include "tests/client/fixture.h"
#include "tests/support/gpu.h"
#include "tests/support/numbers.h"

namespace symm::test {
namespace {

constexpr DataType kFloat = DataType::kFloat32;
constexpr uint64_t kRows = 7;
constexpr uint64_t kColumns = 301;
constexpr uint64_t kShard = kRows * kColumns;

class Pipelines : public DeviceTest {};
SYMM_ON_BOTH_BACKENDS(Pipelines);

symm_pipelined_call_t CallFor(const Seat& seat, symm_algorithm_t algorithm) {
  return {.rows = kRows,
          .columns = kColumns,
          .dtype = SYMM_FLOAT32,
          .reduction = SYMM_SUM,
          .algorithm = algorithm,
          .workspace = Operand(seat.output, 16)};
}

// The stages gather into one array, and then scatter from it. Delays pull the streams apart.
TEST_P(Pipelines, StagesSeeWholeShardsHoweverTheirStreamsLag) {
  if (on_gpu()) LoadProbes();
  // A GPU has too few hardware queues for more ranks' streams in one process.
  for (const int ranks : on_gpu() ? std::vector{1, 2} : std::vector{1, 2, 3, 5}) {
    const Team team(client_, Options(ranks), 1 << 20);
    std::vector<Pipeline> pipelines;
    pipelines.reserve(ranks);
    for (const Group& group : team.groups) pipelines.emplace_back(group.get());
    std::mt19937 random(ranks);
    for (int round = 0; round < 16; ++round) {
      const symm_algorithm_t algorithm =
          round % 4 == 3 ? SYMM_ALGORITHM_AUTO : SYMM_ALGORITHM_COPY_ENGINE;
      Numbers whole;
      Numbers all_scales;
      std::vector<std::vector<Array>> arrays;
      for (int rank = 0; rank < ranks; ++rank) {
        const Numbers shard = WholeNumbers(round * 10 + rank, kShard, 99);
        whole.insert(whole.end(), shard.begin(), shard.end());
        all_scales.insert(all_scales.end(), kRows, rank + round);
        Arena arena(team[rank]);
        arrays.push_back({arena.Add(kFloat, shard), arena.Add(kFloat, Numbers(kRows, rank + round)),
                          arena.Add(kFloat, ranks * kShard), arena.Add(kFloat, ranks * kRows),
                          arena.Add(kFloat, ranks * kShard), arena.Add(kFloat, kShard)});
      }
      const auto copy = [&](const symm_stage_t& stage, void* to, const void* from, uint64_t each) {
        Delay(device(), static_cast<uint32_t>(random() % 3 * 200), stage.stream);
        ThrowIfFailed(
            symm_copy(device(), to, from, stage.count * each * sizeof(float), stage.stream));
      };
      for (int rank = 0; rank < ranks; ++rank) {
        const std::vector<Array>& own = arrays[rank];
        symm_pipelined_call_t call = CallFor(team[rank], algorithm);
        call.flags = round % 5 == 0 ? SYMM_PIPELINE_ONE_LANE : 0;
        call.input = own[0].operand(round % 2 == 0);
        call.scales = own[1].data<float>();
        call.output = round % 3 == 0 ? nullptr : own[4].data();
        pipelines[rank].AllGather(call, team.streams[rank].get(), [&](const symm_stage_t& stage) {
          copy(stage, own[2].data<float>() + stage.first * kShard, stage.data, kShard);
          copy(stage, own[3].data<float>() + stage.first * kRows, stage.scales, kRows);
        });
      }
      for (int rank = 0; rank < ranks; ++rank) {
        symm_pipelined_call_t call = CallFor(team[rank], algorithm);
        call.output = arrays[rank][5].data();
        pipelines[rank].ReduceScatter(
            call, team.streams[rank].get(), [&](const symm_stage_t& stage) {
              copy(stage, stage.data, arrays[rank][2].data<float>() + stage.first * kShard, kShard);
            });
      }
      for (int rank = 0; rank < ranks; ++rank)
        team.groups[rank].Synchronize(team.streams[rank].get());
      for (int rank = 0; rank < ranks; ++rank) {
        SCOPED_TRACE(testing::Message()
                     << "rank " << rank << " of " << ranks << ", round " << round);
        Numbers sum = arrays[rank][0].Get();
        for (double& each : sum) each *= ranks;
        ASSERT_TRUE(arrays[rank][2].Get() == whole);
        ASSERT_EQ(arrays[rank][3].Get(), all_scales);
        ASSERT_TRUE(arrays[rank][4].Get() == (round % 3 == 0 ? Numbers(whole.size()) : whole));
        ASSERT_TRUE(arrays[rank][5].Get() == sum);
      }
    }
  }
}

TEST_P(Pipelines, AStageThatFailsEndsThePeersWaits) {
  const Team team(client_, Options(2), 1 << 20);
  const std::array pipelines = {Pipeline(team.groups[0].get()), Pipeline(team.groups[1].get())};
  const auto run = [&](int rank) {
    symm_pipelined_call_t call = CallFor(team[rank], SYMM_ALGORITHM_COPY_ENGINE);
    call.output = team.inputs[rank].data();
    pipelines[rank].ReduceScatter(call, team.streams[rank].get(), [&](const symm_stage_t&) {
      if (rank == 1) throw Exception(SYMM_ERROR_UNSUPPORTED, "no such kernel");
    });
  };
  run(0);
  EXPECT_THAT(Said([&] { run(1); }), IsError(SYMM_ERROR_UNSUPPORTED, "no such kernel"));
  EXPECT_THAT(Said([&] { team.groups[0].Synchronize(team.streams[0].get()); }),
              IsError(SYMM_ERROR_ABORTED, "rank 1 aborted"));
}

TEST_P(Pipelines, BadArgumentsAreRefusedBeforeAnyStage) {
  const Team team(client_, Options(2), 1 << 20);
  const Pipeline pipeline(team.groups[0].get());
  const auto refusal = [&](auto spoil) {
    symm_pipelined_call_t call = CallFor(team[0], SYMM_ALGORITHM_COPY_ENGINE);
    call.input = Operand(team.inputs[0]);
    spoil(call);
    return Said([&] {
      pipeline.AllGather(call, team.streams[0].get(), [](const symm_stage_t&) { FAIL(); });
    });
  };
  EXPECT_THAT(refusal([](auto& call) { call.rows = 800; }),
              HasSubstr("workspace of 1933312 bytes at offset 16 does not fit"));
  EXPECT_THAT(refusal([](auto& call) { call.workspace.at = 8; }), HasSubstr("at a multiple of 16"));
  EXPECT_THAT(refusal([](auto& call) { call.input = call.workspace; }),
              HasSubstr("workspace and input overlap"));
  EXPECT_THAT(refusal([](auto& call) { call.flags = 2; }), HasSubstr("flags 0x2"));
  EXPECT_THAT(refusal([](auto& call) { call.algorithm = SYMM_ALGORITHM_TWO_SHOT; }),
              HasSubstr("two_shot"));
  EXPECT_EQ(team.Run({.count = 100}), "");
}

}  // namespace
}  // namespace symm::test

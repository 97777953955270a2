#include "tests/client/fixture.h"
#include "tests/support/numbers.h"

namespace symm::test {
namespace {

using ::testing::Each;

constexpr DataType kIndex = DataType::kInt64;
constexpr size_t kRoom = 8 << 20;

class Fused : public DeviceTest {};
SYMM_ON_BOTH_BACKENDS(Fused);

// Rank r sends (r + 2 * peer) % 4 rows to each peer, each filled with r.
TEST_P(Fused, CountsOnTheDeviceRouteRows) {
  constexpr int kRanks = 3;
  const Team team(client_, Options(kRanks), kRoom);
  for (const auto& [columns, in_window] :
       {std::pair<uint64_t, bool>{3, true}, {40'000, true}, {5, false}, {40'000, false}}) {
    const auto rows = [](int from, int to) { return (from + 2 * to) % 4; };
    std::vector<std::vector<Array>> arrays;
    for (int rank = 0; rank < kRanks; ++rank) {
      Numbers input;
      Numbers counts;
      for (int peer = 0; peer < kRanks; ++peer) {
        counts.push_back(rows(rank, peer));
        input.insert(input.end(), rows(rank, peer) * columns, 10 * rank + peer);
      }
      Arena arena(team[rank]);
      arrays.push_back({arena.Add(DataType::kFloat16, 6 * columns),
                        arena.Add(DataType::kFloat16, input), arena.Add(kIndex, counts),
                        arena.Add(kIndex, kRanks)});
    }
    for (int rank = 0; rank < kRanks; ++rank) {
      const std::vector<Array>& own = arrays[rank];
      AllToAllCounted(team.groups[rank],
                      {.input = own[1].data(),
                       .output = own[0].operand(in_window),
                       .rows = static_cast<uint64_t>(rows(rank, 0) + rows(rank, 1) + rows(rank, 2)),
                       .capacity = 6,
                       .columns = columns,
                       .send_counts = own[2].data<int64_t>(),
                       .receive_counts = own[3].data<int64_t>(),
                       .dtype = SYMM_FLOAT16},
                      team.streams[rank].get(), {.blocks = 2});
    }
    for (int rank = 0; rank < kRanks; ++rank) {
      ASSERT_EQ(Verdict(team, rank), "SYMM_OK");
      Numbers wanted;
      for (int peer = 0; peer < kRanks; ++peer) {
        wanted.insert(wanted.end(), rows(peer, rank) * columns, 10 * peer + rank);
        EXPECT_EQ(arrays[rank][3].Get()[peer], rows(peer, rank));
      }
      wanted.resize(6 * columns);
      EXPECT_TRUE(arrays[rank][0].Get() == wanted);
    }
  }
}

// One rank's arrays for a dispatch and a combine, with two experts a rank and two choices a token.
struct Moe {
  static constexpr uint64_t kColumns = 5;

  Moe(const Seat& place, uint64_t rows, const Numbers& tokens, const Numbers& chosen)
      : seat(place),
        capacity(rows),
        count(chosen.size() / 2),
        arena(place),
        room(arena.Add(DataType::kFloat32, rows * kColumns)),
        input(arena.Add(DataType::kFloat32, tokens)),
        choices(arena.Add(kIndex, chosen)),
        counts(arena.Add(kIndex, 2)),
        places(arena.Add(kIndex, chosen.size())),
        weights(arena.Add(DataType::kFloat32, WholeNumbers(1, chosen.size()))),
        output(arena.Add(DataType::kFloat32, tokens.size())) {}

  symm_moe_dispatch_t Dispatch() const {
    return {sizeof(symm_moe_dispatch_t),
            room.operand(),
            capacity,
            kColumns,
            SYMM_FLOAT32,
            2U * seat.group.size(),
            count,
            2,
            input.data(),
            choices.data<int64_t>(),
            counts.data<int64_t>(),
            places.data<int64_t>()};
  }
  symm_moe_combine_t Combine() const {
    return {sizeof(symm_moe_combine_t),
            room.operand(),
            capacity,
            kColumns,
            SYMM_FLOAT32,
            0,
            count,
            2,
            places.data<int64_t>(),
            weights.data<float>(),
            output.data()};
  }

  Seat seat;
  uint64_t capacity;
  uint64_t count;
  Arena arena;
  Array room, input, choices, counts, places, weights, output;
};

TEST_P(Fused, TokensGoToTheirExpertsInOrderAndComeBackWeighted) {
  constexpr uint64_t kCapacity = 2000;
  constexpr uint64_t kColumns = Moe::kColumns;
  for (const int ranks : {1, 2, 5}) {
    const Team team(client_, Options(ranks), kRoom);
    std::vector<Moe> layers;
    std::vector<Numbers> by_expert(2 * size_t{1} * ranks);
    std::vector<Numbers> combined;
    for (int rank = 0; rank < ranks; ++rank) {
      const size_t count = rank == 1 ? 0 : 600 + rank;
      const Numbers tokens = WholeNumbers(rank, count * kColumns, 100);
      Numbers chosen = WholeNumbers(rank, 2 * count, ranks);
      const Numbers weights = WholeNumbers(1, chosen.size());
      Numbers& wanted = combined.emplace_back(tokens.size());
      for (size_t entry = 0; entry < chosen.size(); ++entry) {
        chosen[entry] += ranks - 1;
        for (size_t i = entry / 2 * kColumns; chosen[entry] >= 0 && i < (entry / 2 + 1) * kColumns;
             ++i) {
          by_expert[static_cast<size_t>(chosen[entry])].push_back(tokens[i]);
          wanted[i] += weights[entry] * tokens[i];
        }
      }
      layers.emplace_back(team[rank], kCapacity, tokens, chosen);
    }
    for (const Moe& moe : layers)
      MoeDispatch(moe.seat.group, moe.Dispatch(), moe.seat.stream.get(), {.blocks = 3});
    for (const Moe& moe : layers)
      MoeCombine(moe.seat.group, moe.Combine(), moe.seat.stream.get(), {.blocks = 2});
    for (int rank = 0; rank < ranks; ++rank) {
      ASSERT_EQ(Verdict(team, rank), "SYMM_OK");
      Numbers wanted;
      for (const int own : {0, 1}) {
        const Numbers& rows = by_expert[2 * rank + own];
        wanted.insert(wanted.end(), rows.begin(), rows.end());
        EXPECT_EQ(layers[rank].counts.Get()[own] * kColumns, rows.size());
      }
      wanted.resize(kCapacity * kColumns);
      EXPECT_TRUE(layers[rank].room.Get() == wanted);
      EXPECT_TRUE(layers[rank].output.Get() == combined[rank]);
    }
  }
}

TEST_P(Fused, AnOverflowNamesTheCapacityNeededAndWritesNothing) {
  const Team team(client_, Options(2), kRoom);
  const std::array layers = {Moe(team[0], 3, Numbers(10, 1), {2, 3, 0, 2}),
                             Moe(team[1], 3, Numbers(5, 1), {3, 1})};
  for (const Moe& moe : layers)
    Said([&] { MoeDispatch(moe.seat.group, moe.Dispatch(), moe.seat.stream.get()); });
  for (int rank = 0; rank < 2; ++rank) {
    EXPECT_THAT(Verdict(team, rank),
                IsError(SYMM_ERROR_OUT_OF_MEMORY,
                        "moe_dispatch #1: rank 1 has a capacity of 3 rows, and needs 4"));
    EXPECT_THAT(layers[rank].room.Get(), Each(0));
  }
}

TEST_P(Fused, AnAbortEndsEachOfThem) {
  for (int which = 0; which < 5; ++which) {
    const Team team(client_, Options(2), kRoom);
    Moe moe(team[0], 4, Numbers(10, 1), {0, 1, 2, 3});
    const auto stream = moe.seat.stream.get();
    const symm_rms_norm_t norm{.input = moe.room.operand(),
                               .rows = 1,
                               .columns = 10,
                               .dtype = SYMM_FLOAT32,
                               .weight = moe.input.data(),
                               .normed = moe.output.data(),
                               .new_residual = moe.arena.Add(DataType::kFloat32, 10).data()};
    if (which == 0) MoeDispatch(moe.seat.group, moe.Dispatch(), stream);
    if (which == 1) MoeCombine(moe.seat.group, moe.Combine(), stream);
    if (which == 2) AllReduceRmsNorm(moe.seat.group, norm, stream, {Algorithm::kPush, 3});
    if (which == 3) AllReduceRmsNorm(moe.seat.group, norm, stream, {Algorithm::kTwoShot});
    if (which == 4) {
      AllToAllCounted(moe.seat.group,
                      {.input = moe.input.data(),
                       .output = moe.room.operand(),
                       .rows = 2,
                       .capacity = 4,
                       .columns = 5,
                       .send_counts = moe.choices.data<int64_t>(),
                       .receive_counts = moe.counts.data<int64_t>(),
                       .dtype = SYMM_FLOAT32},
                      stream);
    }
    team.groups[1].Abort();
    EXPECT_THAT(Verdict(team, 0), IsError(SYMM_ERROR_ABORTED, "rank 1 aborted"));
  }
}

TEST_P(Fused, BadArgumentsAreRefusedWithWhatIsExpected) {
  const Team team(client_, Options(2), kRoom);
  const Moe moe(team[0], 4, Numbers(10), {0, 1, 2, 3});
  const auto refusal = [&](auto function, auto call, auto spoil) {
    spoil(call);
    std::string said = Said(function(moe.seat.group.get(), &call, nullptr, moe.seat.stream.get()));
    EXPECT_THAT(said, IsError(SYMM_ERROR_INVALID_ARGUMENT, ""));
    return said;
  };
  const auto dispatch = [&](auto spoil) {
    return refusal(symm_moe_dispatch, moe.Dispatch(), spoil);
  };
  const auto combine = [&](auto spoil) { return refusal(symm_moe_combine, moe.Combine(), spoil); };
  EXPECT_THAT(dispatch([](auto& call) { call.struct_size = 8; }),
              HasSubstr("call.struct_size is 8"));
  EXPECT_THAT(dispatch([](auto& call) { call.top_k = 257; }), HasSubstr("use 1 to 256"));
  EXPECT_THAT(dispatch([](auto& call) { call.tokens = ~0ULL; }), HasSubstr("use 0 to 8388608"));
  EXPECT_THAT(dispatch([](auto& call) { call.experts = 4096; }), HasSubstr("from 2 to 2048"));
  EXPECT_THAT(dispatch([](auto& call) { call.capacity = 1 << 30; }),
              HasSubstr("does not fit window"));
  EXPECT_THAT(dispatch([](auto& call) { call.output.window = nullptr; }),
              HasSubstr("must be in a window"));
  EXPECT_THAT(dispatch([](auto& call) { call.counts = nullptr; }), HasSubstr("counts is NULL"));
  EXPECT_THAT(dispatch([](auto& call) { call.counts = call.places + 1; }),
              HasSubstr("counts and places overlap"));
  EXPECT_THAT(combine([](auto& call) { call.dtype = SYMM_INT32; }),
              HasSubstr("or bfloat16, not int32"));
  EXPECT_THAT(combine([](auto& call) { call.columns = 1 << 25; }), HasSubstr("use 0 to 16777216"));
  EXPECT_THAT(Said(symm_all_reduce_rms_norm(moe.seat.group.get(), nullptr, nullptr, nullptr)),
              HasSubstr("the call is NULL"));
  EXPECT_EQ(team.Run({.count = 100}), "");
}

}  // namespace
}  // namespace symm::test

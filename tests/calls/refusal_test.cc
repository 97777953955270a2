// Bad calls: each is refused by name before any launch, and changes nothing.

#include <cmath>

#include "tests/client/fixture.h"

namespace symm::test {
namespace {

class CallArguments : public DeviceTest {};
SYMM_ON_BOTH_BACKENDS(CallArguments);

TEST_P(CallArguments, AreRefusedBeforeAnyLaunch) {
  const Team team(client_, Options(2), 4096);
  symm_group_t* group = team.groups[0].get();
  symm_window_t* window = team.inputs[0].get();
  auto* data = static_cast<char*>(team.inputs[0].data());
  const uint64_t size = team.inputs[0].info().bytes;
  const auto reduce = [&](void* in, void* out, uint64_t count, int type = SYMM_FLOAT32,
                          int reduction = SYMM_SUM, CallOptions options = {}) {
    const symm_call_options_t c_options = options.ToC();
    return Said(symm_all_reduce(group, in, out, count, type, reduction, &c_options, nullptr));
  };
  const auto on_window = [&](uint64_t from, symm_window_t* target, uint64_t to, uint64_t count) {
    return Said(symm_all_reduce_window(window, from, target, to, count, SYMM_FLOAT32, SYMM_SUM,
                                       nullptr, nullptr));
  };
  EXPECT_THAT(reduce(data, data, 1, 0), Refused("dtype 0 is not known: use SYMM_FLOAT32"));
  EXPECT_THAT(reduce(data, data, 1, 14), Refused("(1 to 13)"));
  EXPECT_THAT(reduce(data, data, 1, 1, 12), Refused("reduction 12 is not known: use SYMM_SUM"));
  EXPECT_THAT(reduce(data, data, 1, 1, 1, {Algorithm{8}}), Refused("algorithm 8 is not known"));
  EXPECT_THAT(reduce(data, data, 1, 1, 1, {.blocks = 999}), Refused("blocks 999 is out of range"));
  const symm_call_options_t flagged{.struct_size = sizeof(flagged), .flags = 6};
  EXPECT_THAT(Said(symm_all_reduce(group, data, data, 1, 1, 1, &flagged, nullptr)),
              Refused("flags 0x6 are not known"));
  EXPECT_THAT(reduce(data, data, 1ULL << 62), Refused("use 0 to 4398046511103"));
  EXPECT_THAT(reduce(nullptr, data, 1), Refused("input is NULL"));
  EXPECT_THAT(reduce(data, nullptr, 1), Refused("output is NULL"));
  EXPECT_THAT(reduce(data + 2, data + 64, 1), Refused("must be a multiple of 4"));
  EXPECT_THAT(reduce(data, data + 4, 2), Refused("overlap, 4 bytes apart"));
  EXPECT_THAT(reduce(reinterpret_cast<void*>(4096), data, 1), Refused("can reach"));
  EXPECT_THAT(reduce(data, data, 1ULL << 41), Refused("can reach"));
  if (float on_stack = 0; on_gpu()) {
    EXPECT_THAT(reduce(data, &on_stack, 1), Refused("memory that GPU 0 can reach"));
    EXPECT_THAT(Said([&] { team.groups[0].Rendezvous(client_.Allocate(kHost, 4)); }),
                Refused("the buffer is on the host"));
  }
  EXPECT_THAT(on_window(0, window, 0, (size / 4) + 1), Refused("does not fit window \"input\""));
  EXPECT_THAT(on_window(0, window, size, 1), Refused("bytes 0 to " + std::to_string(size)));
  EXPECT_THAT(on_window(~3ULL, window, 0, 1), Refused("does not fit"));
  EXPECT_THAT(on_window(2, window, 64, 1), Refused("offset 2 is misaligned"));
  EXPECT_THAT(on_window(0, window, 4, 2), Refused("overlap"));
  EXPECT_THAT(on_window(0, team.outputs[1].get(), 0, 1), Refused("same rank of the same group"));
  EXPECT_THAT(on_window(0, nullptr, 0, 1), Refused("window is NULL"));

  EXPECT_EQ(team.Run({.count = 1024}), "") << "rank 0's sequence has not moved";
}

TEST_P(CallArguments, OfTheOtherCollectivesToo) {
  const Team team(client_, Options(2), 4096);
  const Group& group = team.groups[0];
  const Window& in = team.inputs[0];
  const Window& out = team.outputs[0];
  const uint64_t words = in.info().bytes / 4;
  const symm_stream_t on = team.streams[0].get();
  using enum DataType;
  using enum Reduction;
  using Counts = std::vector<uint64_t>;
  const auto reduce = [&](DataType type, Reduction reduction, CallOptions options = {},
                          int root = 0) {
    return Said([&] { Reduce(group, in, out, 4, type, reduction, root, on, options); });
  };
  EXPECT_THAT(reduce(kFloat8E4M3, kXor), Refused("\"xor\" takes integers, not float8_e4m3"));
  EXPECT_THAT(reduce(kInt8, kSum, {}, 2), Refused("root 2 is out of range: use 0 to 1"));
  EXPECT_THAT(reduce(kInt8, kSum, {}, -1), Refused("root -1"));
  EXPECT_THAT(reduce(kInt8, kScaledSum, {.scale = 0.5}), Refused("use a whole number"));
  EXPECT_THAT(reduce(kFloat32, kScaledSum, {.scale = NAN}), Refused("does not suit float32"));
  EXPECT_THAT(reduce(kFloat16, kScaledSum, {.scale = 1e39}), Refused("does not suit float16"));
  EXPECT_THAT(reduce(kFloat32, kSum, {.scale = 2}), Refused("scale 2 needs SYMM_SCALED_SUM"));
  EXPECT_THAT(Said(symm_reduce(group.get(), Operand(in), Operand(out), 4, SYMM_INT8,
                               SYMM_SCALED_SUM, 0, nullptr, on)),
              Refused("needs options"));
  EXPECT_THAT(reduce(kInt8, kSum, {Algorithm::kCopyEngine}),
              Refused("reduce has no copy_engine algorithm: use auto, push, one_shot, two_shot"));
  EXPECT_THAT(reduce(kFloat32, kSum, {Algorithm::kMultimemTwoShot}),
              IsError(SYMM_ERROR_UNSUPPORTED, "the group has no multicast"));
  EXPECT_THAT(Said([&] {
                AllGather(group, in.data(), out.data(), 4, kInt8, on, {Algorithm::kCopyEngine});
              }),
              Refused("must be in a window"));

  EXPECT_THAT(Said([&] { ReduceScatterLastDim(group, in, out, 3, 7, kInt8, kSum, on); }),
              Refused("7 columns do not divide among 2 ranks"));
  EXPECT_THAT(
      Said([&] { ReduceScatterLastDim(group, in, out, 1ULL << 40, 1 << 24, kInt8, kSum, on); }),
      Refused("rows 1099511627776 is out"));
  EXPECT_THAT(Said([&] {
                ReduceScatterLastDim(group, in, out, 3, 8, kInt8, kSum, on, {Algorithm::kPush});
              }),
              Refused("cannot take an input in rows"));
  EXPECT_THAT(Said([&] { AllGather(group, in, out, (words / 2) + 1, kInt32, on); }),
              Refused("does not fit window \"output\""));
  EXPECT_THAT(Said([&] { Scatter(group, in, out, (words / 2) + 1, kInt32, 1, on); }),
              Refused("does not fit window \"input\""));
  EXPECT_THAT(Said([&] { AllToAll(group, in, out, 1ULL << 43, kInt8, on); }),
              Refused("use 0 to 8796093022207"));
  EXPECT_THAT(Said([&] { Gather(group, in, nullptr, 4, kInt8, 0, on); }),
              Refused("output is NULL"));

  EXPECT_THAT(Said([&] { AllToAll(group, in, in, 4, kInt8, on); }),
              Refused("cannot work in place"));
  EXPECT_THAT(Said([&] { ReduceScatterLastDim(group, in, in, 2, 8, kInt8, kSum, on); }),
              Refused("cannot work in place"));
  EXPECT_THAT(Said([&] { AllGather(group, {in, 4}, in, 4, kInt8, on); }),
              Refused("make the input this rank's part of the output"));
  EXPECT_THAT(Said([&] { ReduceScatter(group, in, {in, 4}, 4, kInt8, kSum, on); }),
              Refused("make the output this rank's part"));
  EXPECT_THAT(Said([&] { Broadcast(group, in, {in, 1}, 4, kInt8, 1, on); }),
              Refused("overlap, 1 bytes apart"));

  const Counts four{4, 4};
  EXPECT_THAT(Said([&] { AllGatherV(group, in, out, {four, Counts{0, 3}}, kInt8, on); }),
              Refused("part 0 of the output and part 1 of the output overlap"));
  EXPECT_THAT(Said([&] { AllGatherV(group, {in, 4}, in, {four}, kInt8, on); }), Refused("overlap"));
  EXPECT_THAT(Said([&] { AllGatherV(group, in, out, {Counts{1, words}}, kInt32, on); }),
              Refused("does not fit"));
  EXPECT_THAT(Said([&] { AllGatherV(group, in, out, {Counts{1}}, kInt32, on); }),
              Refused("each of the 2 ranks"));
  EXPECT_THAT(
      Said([&] { ReduceScatterV(group, in, out, {four, Counts{0, ~0ULL}}, kInt8, kSum, on); }),
      Refused("the part for rank 1"));
  EXPECT_THAT(Said([&] { AllToAllV(group, in, out, {four}, {Counts{3, 4}}, kInt8, on); }),
              Refused("sends itself 4 elements but expects 3"));
  EXPECT_THAT(Said([&] { AllToAllV(group, in, in, {four}, {four}, kInt8, on); }),
              Refused("overlap"));
  EXPECT_THAT(Said(symm_all_gather_v(group.get(), Operand(in), Operand(out), nullptr, nullptr,
                                     SYMM_INT8, nullptr, on)),
              Refused("counts is NULL"));

  EXPECT_EQ(team.Run({.count = 1024}), "") << "rank 0's sequence has not moved";
}

TEST_P(CallArguments, ThatOneRankRefusesEndTheOthersWaitWhenItLeaves) {
  GroupOptions options = Options(2);
  options.timeout = std::chrono::hours(1);
  Team team(client_, options, 4096);
  AllGather(team.groups[0], team.inputs[0], team.outputs[0], 4, DataType::kInt8,
            team.streams[0].get());
  EXPECT_THAT(Said([&] {
                AllGather(team.groups[1], nullptr, team.outputs[1], 4, DataType::kInt8, nullptr);
              }),
              Refused("input is NULL"));
  team.groups[1].Leave();
  EXPECT_THAT(
      Said([&] { team.groups[0].Synchronize(team.streams[0].get()); }),
      IsError(SYMM_ERROR_PEER_GONE, "rank 1 left the group without finishing all_gather #1"));
}

}  // namespace
}  // namespace symm::test

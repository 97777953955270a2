// Bad calls: each is refused by name before any launch, and changes nothing.

#include "tests/client/fixture.h"

namespace symm::test {
namespace {

auto Refused(const std::string& text) { return IsError(SYMM_ERROR_INVALID_ARGUMENT, text); }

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
  EXPECT_THAT(reduce(data, data, 1, 4), Refused("(1 to 3)"));
  EXPECT_THAT(reduce(data, data, 1, 1, 2), Refused("reduction 2 is not known: use SYMM_SUM"));
  EXPECT_THAT(reduce(data, data, 1, 1, 1, {Algorithm{5}}), Refused("algorithm 5 is not known"));
  EXPECT_THAT(reduce(data, data, 1, 1, 1, {.blocks = 999}), Refused("blocks 999 is out of range"));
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

}  // namespace
}  // namespace symm::test

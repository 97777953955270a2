// The examples with kernels: on the GPU if there is one, and otherwise on the CPU.

#include "tests/client/fixture.h"

namespace symm::test {
namespace {

class Examples : public DeviceTest {
 protected:
  void ExpectRight(const char* example, int ranks) const {
    Environment environment = daemon_.environment();
    if (!on_gpu()) environment["CUDA_VISIBLE_DEVICES"] = "";
    const Outcome outcome =
        RunToEnd({Program("symmctl"), "run", "-n", std::to_string(ranks), "--", Program(example)},
                 environment);
    EXPECT_EQ(outcome.exit_code, 0) << outcome.errors;
    for (int rank = 0; rank < ranks; ++rank) {
      EXPECT_THAT(outcome.output, HasSubstr("rank " + std::to_string(rank) + " on the " +
                                            (on_gpu() ? "GPU" : "CPU") + ": 0 of"));
    }
  }
};
SYMM_ON_BOTH_BACKENDS(Examples);

TEST_P(Examples, HeapCopy) { ExpectRight("heap_copy", 4); }
TEST_P(Examples, TwoWindows) { ExpectRight("two_windows", 3); }
TEST_P(Examples, ProducerConsumer) { ExpectRight("producer_consumer", 2); }

using Profiling = HostTest;

TEST_F(Profiling, ShowsEachCallAsAnNvtxRange) {
  Environment environment = daemon_.environment();
  environment["NVTX_INJECTION64_PATH"] = Program("libnvtx_recorder.so");
  const Outcome outcome = RunToEnd(
      {Program("symmctl"), "run", "-n", "1", "--", Program("rank_program"), "-1", "survey", "0"},
      environment);
  for (const char* name :
       {"group_join", "barrier", "all_gather", "all_reduce_window", "copy", "group_synchronize"}) {
    EXPECT_THAT(outcome.errors, HasSubstr(std::string("<symm:symm_") + name + ">"));
  }
  EXPECT_THAT(outcome.errors, Not(::testing::ContainsRegex("<symm:[^s]")));
}

}  // namespace
}  // namespace symm::test

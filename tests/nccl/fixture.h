#pragma once

#include <gmock/gmock.h>

#include <optional>

#include "tests/nccl/program.h"
#include "tests/support/programs.h"
#include "tests/support/simulated_node.h"

namespace symm::test {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using Floats = std::vector<float>;

// Passes if a call gave `expected`, and the last error has `text`.
::testing::AssertionResult Gave(ncclResult_t result, ncclResult_t expected,
                                const std::string& text);
inline ::testing::AssertionResult Refused(ncclResult_t result, const std::string& text) {
  return Gave(result, ncclInvalidArgument, text);
}

ncclUniqueId NewId();
ncclResult_t StateOf(ncclComm_t comm);
// Once it is no longer in progress.
ncclResult_t OutcomeOf(ncclComm_t comm);
// Once it is an error.
ncclResult_t FailureOf(ncclComm_t comm);
// Gives the result of the group's end.
ncclResult_t InGroup(const std::function<void()>& calls);

// A port on the loopback interface that no other test gets. Nothing listens there, but libnccl may.
class ReservedPort {
 public:
  ReservedPort();

  uint16_t number() const { return number_; }
  std::string address() const { return "127.0.0.1:" + std::to_string(number_); }

 private:
  UniqueFd socket_;
  uint16_t number_ = 0;
};

// One rank that this thread drives. Its input starts as its rank plus one, and its output as zeros.
struct Driven {
  static constexpr size_t kCount = 4096;

  Driven(ncclComm_t adopted, int index);
  Floats Output(size_t count = kCount) const;
  ncclResult_t Sum() const { return Sum(comm); }
  ncclResult_t Sum(ncclComm_t in) const {
    return ncclAllReduce(input, output, kCount, ncclFloat, ncclSum, in, stream);
  }

  ncclComm_t comm;
  int rank;
  int device = 0;
  float* input;
  float* output;
  cudaStream_t stream;
};

// The parameter is whether to use a real GPU. A process has one driver and one daemon, so it runs
// only the tests that agree with its first.
class Nccl : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Ranks have a simulated GPU each unless they share. Real ones always share.
  std::vector<Driven> Start(int size, bool share = false);
  // It is aborted when the test ends, if it is still there.
  ncclComm_t* Kept() { return &kept_.emplace_back(); }
  static SimulatedNode& Simulated();
  static Outcome Ctl(std::vector<std::string> arguments);

 private:
  std::list<ncclComm_t> kept_;
};

}  // namespace symm::test

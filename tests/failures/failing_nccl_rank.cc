// The scenario on NCCL's API. Its last argument is the file that passes on the ID.

#include <optional>
#include <thread>

#include "tests/failures/scenario.h"
#include "tests/nccl/program.h"

namespace symm::test {
namespace {

class NcclRank final : public ScenarioRank {
 public:
  NcclRank(std::string mode, const char* id_file) : mode_(std::move(mode)), me_(id_file) {
    test::Check(Cuda().cuEventCreate(&issued_, CU_EVENT_DISABLE_TIMING));
    if (mode_ == "graph") graph_.emplace(side_, [&] { Sum(kStepElements, side_); });
  }
  NcclRank(const NcclRank&) = delete;
  NcclRank& operator=(const NcclRank&) = delete;
  ~NcclRank() override { Cuda().cuEventDestroy(issued_); }

  int rank() const { return me_.rank; }

  void Step() override {
    if (mode_ == "eager") return Reduce(kStepElements);
    Write(data_, std::vector(kStepElements, 1.0F), me_.stream);
    if (graph_.has_value()) return graph_->Launch(me_.stream);
    Sum(kStepElements, side_);
    test::Check(Cuda().cuEventRecord(issued_, side_));
    test::Check(Cuda().cuStreamWaitEvent(me_.stream, issued_, 0));
  }
  void Reduce(size_t count) override {
    Write(data_, std::vector(kStepElements, 1.0F), me_.stream);
    Sum(count, me_.stream);
  }
  float Read() override { return test::Read<float>(data_, 1, me_.stream)[0]; }
  void SetTimeout(std::chrono::milliseconds /*timeout*/) override {}  // Only the environment can.
  // As NCCL's manual has it.
  void Check() override {
    test::Check(Cuda().cuEventRecord(issued_, me_.stream));
    while (Cuda().cuEventQuery(issued_) == CUDA_ERROR_NOT_READY) {
      ncclResult_t state = ncclSuccess;
      test::Check(ncclCommGetAsyncError(me_.comm, &state));
      test::Check(state);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  void Regroup() override {
    int excluded = kFaultyRank;
    ncclComm_t next = nullptr;
    test::Check(ncclCommShrink(me_.comm, &excluded, 1, &next, nullptr, NCCL_SHRINK_ABORT));
    test::Check(ncclCommAbort(std::exchange(me_.comm, next)));
  }

 private:
  void Sum(size_t count, cudaStream_t stream) const {
    test::Check(ncclAllReduce(data_, data_, count, ncclFloat, ncclSum, me_.comm, stream));
  }

  const std::string mode_;
  Rank me_;
  char* const data_ = NewMemory(kStepElements * sizeof(float));
  cudaStream_t side_ = NewStream();
  CUevent issued_ = nullptr;
  std::optional<Replay> graph_;
};

}  // namespace
}  // namespace symm::test

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  return symm::test::ScenarioMain(
      argv, [&](const std::string& mode) { return symm::test::NcclRank(mode, argv[4]); });
}

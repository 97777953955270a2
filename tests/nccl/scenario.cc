// Programs that end their context or their process. Usage: nccl_scenario NAME [ID_FILE]

#include <iostream>
#include <map>
#include <thread>

#include "tests/nccl/program.h"

namespace symm::test {
namespace {

constexpr size_t kCount = 1024;

// Two ranks on GPU 0, each with a window.
class Pair {
 public:
  Pair() {
    SetDevice(0);
    const int devices[] = {0, 0};
    Check(ncclCommInitAll(comms_, 2, devices));
    Check(ncclGroupStart());
    for (const int rank : {0, 1}) {
      streams_[rank] = NewStream();
      Check(ncclMemAlloc(&data_[rank], kCount * sizeof(float)));
      Check(ncclCommWindowRegister(comms_[rank], data_[rank], kCount * sizeof(float),
                                   &windows_[rank], NCCL_WIN_COLL_SYMMETRIC));
    }
    Check(ncclGroupEnd());
  }

  ncclResult_t Add(int rank, size_t count) const {
    return ncclAllReduce(data_[rank], data_[rank], count, ncclFloat, ncclSum, comms_[rank],
                         streams_[rank]);
  }
  void CheckSum() const {
    for (const int rank : {0, 1}) Write(data_[rank], std::vector<float>(kCount, 3), streams_[rank]);
    for (const int rank : {0, 1}) Check(Add(rank, kCount));
    for (const int rank : {0, 1}) {
      if (Read<float>(data_[rank], kCount, streams_[rank]) != std::vector<float>(kCount, 6))
        throw std::runtime_error("the sum is wrong");
    }
  }
  void AwaitFailure() const {
    for (ncclResult_t state = ncclSuccess; state == ncclSuccess; std::this_thread::yield())
      Check(ncclCommGetAsyncError(comms_[0], &state));
  }
  void Destroy() const {
    for (ncclComm_t comm : comms_) Check(ncclCommDestroy(comm));
    for (void* data : data_) Check(ncclMemFree(data));
  }

 private:
  ncclComm_t comms_[2] = {};
  cudaStream_t streams_[2] = {};
  void* data_[2] = {};
  ncclWindow_t windows_[2] = {};
};

void Reset() { Check(Cuda().cuDevicePrimaryCtxReset(0)); }

void ResetThenExit(const char* /*id_file*/) {
  Pair().CheckSum();
  Reset();
}

// The second pair is given up only after its reset, beside the third.
void ResetAndStartAgain(const char* /*id_file*/) {
  const Pair first;
  first.CheckSum();
  first.Destroy();
  Reset();
  const Pair second;
  second.CheckSum();
  Reset();
  const Pair third;
  second.Destroy();
  third.CheckSum();
  third.Destroy();
  Reset();
}

void ExitAfterAFailure(const char* /*id_file*/) {
  const Pair pair;
  for (const int rank : {0, 1}) pair.Add(rank, 1 + rank);
  pair.AwaitFailure();
}

// Its peer makes no call.
void ReplayUnchecked(const char* id_file) {
  const Rank me(id_file);
  char* data = NewMemory(sizeof(float));
  const Replay replay(me.stream, [&] {
    Check(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, me.comm, me.stream));
  });
  replay.Launch(me.stream);
  std::cout << "replayed\n" << std::flush;
  const float sum = Read<float>(data, 1, me.stream)[0];
  std::cout << "sum " << sum << '\n';
}

}  // namespace
}  // namespace symm::test

int main(int argc, char** argv) {
  try {
    const std::map<std::string, void (*)(const char*)> scenarios = {
        {"reset_then_exit", symm::test::ResetThenExit},
        {"reset_and_start_again", symm::test::ResetAndStartAgain},
        {"exit_after_a_failure", symm::test::ExitAfterAFailure},
        {"replay_unchecked", symm::test::ReplayUnchecked}};
    if (argc < 2) return 2;
    scenarios.at(argv[1])(argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

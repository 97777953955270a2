#pragma once

#include <vector>

#include "tools/symmctl/bench/runner.h"
#include "tools/symmctl/report/nccl_library.h"

namespace symm::ctl::report {

// A communicator of NVIDIA's NCCL over a runner's ranks, on its stream. All ranks make each call.
// A failure throws std::runtime_error.
class NcclCommunicator {
 public:
  NcclCommunicator(NcclLibrary library, const Runner& runner);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator();

  // Memory in a symmetric window, which lasts as long as this. Null if NCCL offers none here.
  void* AllocateWindow(uint64_t bytes);
  BoundCall Bind(const Workload& work, void* input, void* output) const;

 private:
  void Check(int result, const char* function) const;

  const NcclLibrary nccl_;
  symm_stream_t stream_;
  void* comm_ = nullptr;
  std::vector<void*> allocations_;
  std::vector<void*> windows_;
};

}  // namespace symm::ctl::report

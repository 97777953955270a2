// What a test does with CUDA itself, on GPU 0.
#pragma once

#include <functional>
#include <symm/symm.hpp>

#include "platform/gpu/cuda_driver.h"

namespace symm::test {

// Also makes the primary context current on this thread.
const CudaDriver& Cuda();

// Loads the kernels of probes.cu, so that launching one waits for nothing.
void LoadProbes();
CUfunction EmptyKernel();
// Launches put_to_all.
void PutToAll(const uint64_t* table, int rank, int ranks, uint32_t value, symm_stream_t stream);
// Launches play_scenario.
void PlayScenario(const symm_device_window_t& a, const symm_device_window_t& b, int scenario,
                  int scope, int blocks, int* verdicts, symm_stream_t stream);
// Holds a stream back for roughly that long, on either back end.
void Delay(int device, uint32_t microseconds, symm_stream_t stream);

class Graph {
 public:
  // Captures what `record` does on `stream`.
  Graph(symm_stream_t stream, const std::function<void()>& record);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void Replay(symm_stream_t stream) const;

 private:
  CUgraphExec executable_ = nullptr;
};

// Makes `waiter` wait for the work so far on `stream`.
void WaitFor(symm_stream_t stream, symm_stream_t waiter);

}  // namespace symm::test

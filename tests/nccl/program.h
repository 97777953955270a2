// What a program written against nccl.h needs around it. Nothing here uses libsymm.
#pragma once

#include <nccl.h>

#include <functional>
#include <vector>

#include "platform/gpu/cuda_driver.h"

namespace symm::test {

const CudaDriver& Cuda();
// These two throw.
void Check(CUresult result);
void Check(ncclResult_t result);

void SetDevice(int device);

// From cuMemAlloc, on the current device. It is never freed: that would wait for running kernels.
char* NewMemory(size_t bytes);
cudaStream_t NewStream();

template <typename T>
void Write(void* to, const std::vector<T>& values, cudaStream_t stream) {
  Check(Cuda().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to),
                             reinterpret_cast<CUdeviceptr>(values.data()),
                             values.size() * sizeof(T), stream));
  Check(Cuda().cuStreamSynchronize(stream));
}

template <typename T>
std::vector<T> Read(const void* from, size_t count, cudaStream_t stream) {
  std::vector<T> values(count);
  Check(Cuda().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(values.data()),
                             reinterpret_cast<CUdeviceptr>(from), count * sizeof(T), stream));
  Check(Cuda().cuStreamSynchronize(stream));
  return values;
}

class Replay {
 public:
  Replay(cudaStream_t stream, const std::function<void()>& captured);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay() { Cuda().cuGraphExecDestroy(graph_); }

  void Launch(cudaStream_t stream) const { Check(Cuda().cuGraphLaunch(graph_, stream)); }

 private:
  CUgraphExec graph_ = nullptr;
};

// One of the processes that `symmctl run` has started.
struct Rank {
  // Rank 0 passes on the ID in that file, which must not exist yet.
  explicit Rank(const char* id_file);

  int rank;
  int size;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
};

}  // namespace symm::test

// What the kernel examples share. Compiled by nvcc, they use a GPU if there is one. Otherwise the
// same kernel code runs on the CPU, one block after another.
#pragma once

#include <cstdio>
#include <symm/device.cuh>
#include <symm/symm.hpp>
#include <vector>

#include "launch.h"

namespace example {

#ifdef __CUDACC__
template <typename Kernel>
__global__ void OnGpu(Kernel kernel) {
  kernel(blockIdx.x);
}

inline int Gpus() { return symm_gpu_count(); }
#else
inline int Gpus() { return 0; }
#endif

struct Rank {
  int rank = Number("RANK");
  int size = Number("WORLD_SIZE");
  int device = Gpus() > 0 ? Number("LOCAL_RANK") % Gpus() : symm::kHost;
  symm::Client client;
  symm::Group group =
      client.Join({.name = Variable("SYMM_GROUP"), .rank = rank, .size = size, .device = device});
  symm::Stream stream{device};

  // Calls kernel(block) for each block, in the order of the stream.
  template <typename Kernel>
  void Launch(int blocks, const Kernel& kernel) const {
    if (device == symm::kHost) {
      stream.Synchronize();
      for (int block = 0; block < blocks; ++block) kernel(block);
      return;
    }
#ifdef __CUDACC__
    cudaSetDevice(device);
    OnGpu<<<blocks, 256, 0, static_cast<cudaStream_t>(stream.get())>>>(kernel);
    if (const cudaError_t error = cudaGetLastError())
      throw std::runtime_error(cudaGetErrorString(error));
#endif
  }

  template <typename Value>
  void Fill(float* data, size_t count, Value value) const {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(value(i));
    stream.Copy(data, values.data(), count * sizeof(float));
    stream.Synchronize();
  }

  // Prints the verdict, and gives the exit code.
  template <typename Value>
  int Check(const float* data, size_t count, Value value) const {
    std::vector<float> values(count);
    group.Synchronize(stream.get());
    stream.Copy(values.data(), data, count * sizeof(float));
    stream.Synchronize();
    size_t wrong = 0;
    for (size_t i = 0; i < count; ++i) wrong += values[i] != static_cast<float>(value(i)) ? 1 : 0;
    std::printf("rank %d on the %s: %zu of %zu wrong\n", rank,
                device == symm::kHost ? "CPU" : "GPU", wrong, count);
    return wrong == 0 ? 0 : 1;
  }
};

inline int Main(int (*run)(const Rank&)) {
  try {
    return run(Rank());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace example

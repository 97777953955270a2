// One launch of a kernel, as peers.py asks for it through ctypes.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace serving {

constexpr int kHidden = 8192;
constexpr int kRowVectors = kHidden / 8;  // Of 16 bytes.
constexpr float kEpsilon = 1e-5F;

// peers.py mirrors this.
struct Launch {
  const char* kernel;
  int32_t ranks, rank, tokens;
  int32_t grid, block, cluster;  // A cluster of 0 is none.
  int32_t dependent;             // Whether it may start before its predecessor has ended.
  int32_t slot_bytes;
  void *in, *out, *residual, *residual_out, *weight;
  void* table;  // On the device: FlashInfer's workspace, or every rank's input.
  void *counter, *partials;
  cudaStream_t stream;
  void* scratch[8];  // Each rank's.
  // If set, the kernel is only loaded, and this gets the most threads that its block may have.
  int32_t* max_block;
};

// Some kernels carry their own cluster shape, along y.
enum class Clusters : uint8_t { kAlongX, kOwnAlongY };

inline cudaLaunchAttribute ClusterOf(int blocks) {
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim.x = blocks;
  attribute.val.clusterDim.y = 1;
  attribute.val.clusterDim.z = 1;
  return attribute;
}

// The arguments are converted to the kernel's own types.
template <Clusters kClusters = Clusters::kAlongX, typename... Parameters, typename... Arguments>
cudaError_t Start(const Launch& launch, void (*kernel)(Parameters...), Arguments... arguments) {
  if (launch.max_block != nullptr) {
    cudaFuncAttributes found = {};
    const cudaError_t error = cudaFuncGetAttributes(&found, kernel);
    *launch.max_block = found.maxThreadsPerBlock;
    return error;
  }
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(launch.grid);
  config.blockDim = dim3(launch.block);
  config.stream = launch.stream;
  config.attrs = attributes;
  if (launch.dependent != 0) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (kClusters == Clusters::kOwnAlongY) {
    config.gridDim = dim3(launch.grid / launch.cluster, launch.cluster);
  } else if (launch.cluster > 0) {
    attributes[config.numAttrs++] = ClusterOf(launch.cluster);
  }
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Calls `work.operator()<value>()`, if the value is among those listed.
template <int... kValues, typename Work>
cudaError_t WithConstant(int value, Work work) {
  cudaError_t error = cudaErrorNotSupported;
  ((error = value == kValues ? work.template operator()<kValues>() : error), ...);
  return error;
}

}  // namespace serving

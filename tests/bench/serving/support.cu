// What the harness needs of CUDA besides the peers' kernels.

#include <cuda_bf16.h>

#include <cstddef>

#include "tests/bench/serving/launch.h"

namespace serving {
namespace {

struct alignas(16) Vector {
  __nv_bfloat162 pairs[4];
};

__device__ float WarpSum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

// As one access, which copying the struct does not promise.
__device__ Vector Load(const uint4* from) {
  const uint4 bits = *from;
  Vector vector;
  memcpy(static_cast<void*>(&vector), &bits, sizeof(bits));
  return vector;
}

__device__ void Store(const Vector& vector, uint4* to) {
  uint4 bits;
  memcpy(&bits, static_cast<const void*>(&vector), sizeof(bits));
  *to = bits;
}

// For after a peer's plain all-reduce. A block takes a row.
__global__ void __launch_bounds__(kRowVectors)
    AddAndNorm(uint4* rows, const uint4* residual, uint4* residual_out, const uint4* weight) {
  __shared__ float warp_sums[32];
  const unsigned at = (blockIdx.x * kRowVectors) + threadIdx.x;
  const Vector weights = Load(weight + threadIdx.x);
  asm volatile("griddepcontrol.wait;" ::: "memory");
  Vector values = Load(rows + at);
  const Vector added = Load(residual + at);
  float squares = 0;
  for (int i = 0; i < 4; ++i) {
    values.pairs[i] = __hadd2(values.pairs[i], added.pairs[i]);
    const float2 pair = __bfloat1622float2(values.pairs[i]);
    squares += (pair.x * pair.x) + (pair.y * pair.y);
  }
  Store(values, residual_out + at);
  squares = WarpSum(squares);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = squares;
  __syncthreads();
  const float scale = rsqrtf((WarpSum(warp_sums[threadIdx.x % 32]) / kHidden) + kEpsilon);
  for (int i = 0; i < 4; ++i) {
    const float2 pair = __bfloat1622float2(values.pairs[i]);
    const float2 gain = __bfloat1622float2(weights.pairs[i]);
    values.pairs[i] = __floats2bfloat162_rn(pair.x * scale * gain.x, pair.y * scale * gain.y);
  }
  Store(values, rows + at);
}

__global__ void Nothing() {}

}  // namespace

extern "C" int start_norm(const Launch* launch) {
  return Start(*launch, AddAndNorm, static_cast<uint4*>(launch->out),
               static_cast<uint4*>(launch->residual), static_cast<uint4*>(launch->residual_out),
               static_cast<uint4*>(launch->weight));
}

// How many clusters of `size` blocks the GPU holds if each block takes a whole multiprocessor.
extern "C" int count_clusters(int size, int* count) {
  constexpr int kSharedBytes = 200 << 10;
  cudaLaunchAttribute cluster = ClusterOf(size);
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(size);
  config.blockDim = dim3(1024);
  config.dynamicSmemBytes = kSharedBytes;
  config.attrs = &cluster;
  config.numAttrs = 1;
  const cudaError_t error =
      cudaFuncSetAttribute(Nothing, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  return error != cudaSuccess ? error : cudaOccupancyMaxActiveClusters(count, Nothing, &config);
}

// From the device's default pool, whose memory no other process can map.
extern "C" int allocate_private(size_t bytes, cudaStream_t stream, void** memory) {
  return cudaMallocAsync(memory, bytes, stream);
}

extern "C" int launch_bytes() { return sizeof(Launch); }

}  // namespace serving

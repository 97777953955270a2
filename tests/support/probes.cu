// Kernels of the kind that a user would write.

#include <cstdint>

#include "tests/device/scenarios.cuh"

// Writes `value` to this rank's slot in every peer's window.
extern "C" __global__ void put_to_all(const uint64_t* peers, int rank, uint32_t value) {
  reinterpret_cast<uint32_t*>(peers[threadIdx.x])[rank] = value;
}

extern "C" __global__ void nothing() {}

extern "C" __global__ void delay(uint32_t microseconds) {
  for (uint32_t i = 0; i < microseconds; ++i) __nanosleep(1000);
}

// Each block plays on the channel of its index. At thread and warp scope only its last thread or
// warp does.
extern "C" __global__ void play_scenario(symm::device::Window a, symm::device::Window b,
                                         int scenario, int scope, int* verdicts) {
  using symm::test::Player;
  const auto which = static_cast<symm::test::Scenario>(scenario);
  int line = 0;
  if (scope == 2) {
    line = Player<symm::device::Block>(a, b, blockIdx.x).Play(which);
  } else if (scope == 1 && threadIdx.x / 32 == (blockDim.x - 1) / 32) {
    line = Player<symm::device::Warp>(a, b, blockIdx.x).Play(which);
  } else if (scope == 0 && threadIdx.x == blockDim.x - 1) {
    line = Player<symm::device::Thread>(a, b, blockIdx.x).Play(which);
  }
  if (threadIdx.x == blockDim.x - 1) verdicts[blockIdx.x] = line;
}

// Only its PTX is read.
extern "C" __global__ void sum_through_the_switch(symm::device::Window window) {
  namespace device = symm::device;
  uint4* place = device::Multicast(window, static_cast<uint4*>(window.data) + threadIdx.x);
  if (!device::Barrier(device::Block(), window.group)) return;
  device::MultimemStore(place, device::MultimemLoadSum<device::MultimemType::kBfloat16>(place));
}

// Kernels of the kind that a user would write.

#include <cstdint>

// Writes `value` to this rank's slot in every peer's window.
extern "C" __global__ void put_to_all(const uint64_t* peers, int rank, uint32_t value) {
  reinterpret_cast<uint32_t*>(peers[threadIdx.x])[rank] = value;
}

extern "C" __global__ void delay(uint32_t microseconds) {
  for (uint32_t i = 0; i < microseconds; ++i) __nanosleep(1000);
}

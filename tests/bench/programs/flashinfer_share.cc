// Tells FlashInfer's fused all-reduce that the GPU has half its multiprocessors, so that two ranks
// can share it. Otherwise the first rank's waiting blocks leave no room for the other's matrix
// product. vllm_engine.py loads this before FlashInfer, whose function it then replaces.

#include <cuda.h>
#include <dlfcn.h>

namespace flashinfer::trtllm_allreduce_fusion {

// NOLINTNEXTLINE(readability-identifier-naming): FlashInfer's name.
[[gnu::visibility("default")]] int get_sm_count() {
  static const auto kGetAttribute = reinterpret_cast<decltype(&cuDeviceGetAttribute)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDeviceGetAttribute"));
  int count = 0;
  kGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
  return count / 2;
}

}  // namespace flashinfer::trtllm_allreduce_fusion

// libFuzzer's entry point, for the target that SYMM_FUZZ_TARGET names.

#include <cstddef>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  symm::fuzz::Reach reach;
  symm::fuzz::SYMM_FUZZ_TARGET({data, size}, reach);
  return 0;
}

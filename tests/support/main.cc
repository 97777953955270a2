#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "platform/environment.h"

int main(int argc, char** argv) {
  // Each rank in this process needs a hardware queue to itself.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  for (const char* name :
       {symm::env::kRuntimeDir, symm::env::kJobKey, symm::env::kDaemon, symm::env::kHandles}) {
    unsetenv(name);
  }
  setenv(symm::env::kTuningFile, "/dev/null", 1);
  setenv(symm::env::kTimeout, "30s", 1);
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}

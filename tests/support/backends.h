// Running a suite on both back ends.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "client/src/device/device.h"

// Skips the test, visibly, without a GPU. With SYMM_TEST_REQUIRE_GPU set it fails instead.
#define SYMM_REQUIRE_GPU()                                                     \
  if (const auto gpus = ::symm::client::Device::CountGpus(); !gpus.ok()) {     \
    ASSERT_EQ(std::getenv("SYMM_TEST_REQUIRE_GPU"), nullptr) << gpus.status(); \
    GTEST_SKIP() << gpus.status().message();                                   \
  }

// Every test that needs a GPU has "Gpu" in its name.
#define SYMM_ON_BOTH_BACKENDS(Suite)                                                \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::Values(-1, 0), [](const auto& p) { \
    return std::string(p.param < 0 ? "Host" : "Gpu");                               \
  })

namespace symm::test {

class BackendTest : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (on_gpu()) {
      SYMM_REQUIRE_GPU();
    }
  }

  static int device() { return GetParam(); }
  static bool on_gpu() { return device() >= 0; }
};

}  // namespace symm::test

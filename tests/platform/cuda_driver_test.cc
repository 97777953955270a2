#include "platform/gpu/cuda_driver.h"

#include "tests/support/matchers.h"

namespace symm {
namespace {

TEST(CudaErrors, ThoseThatEndTheContextAreToldFromTheRest) {
  CudaDriver driver{};
  driver.cuGetErrorName = [](CUresult, const char**) { return CUDA_SUCCESS; };
  driver.cuGetErrorString = driver.cuGetErrorName;
  for (const CUresult fatal :
       {CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_CONTAINED, CUDA_ERROR_NVLINK_UNCORRECTABLE}) {
    EXPECT_EQ(driver.Check(fatal, "call").code(), absl::StatusCode::kDataLoss) << fatal;
  }
  EXPECT_EQ(driver.Check(CUDA_ERROR_INVALID_VALUE, "call").code(), absl::StatusCode::kInternal);
}

}  // namespace
}  // namespace symm

#pragma once

// kernels/cuda/kernels.cu as a fat binary, for cuModuleLoadData. The build defines it.
extern "C" const char symm_kernel_image[];

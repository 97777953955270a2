// The GPU entry points. kKernels has their names.

#include "kernels/catalog.h"
#include "kernels/collectives/all.h"
#include "kernels/cuda/block.cuh"

namespace symm::kernels {

#define SYMM_ENTRY(name, Arguments)        \
  extern "C" __global__ __launch_bounds__( \
      kMaxThreads, 2) void name(const __grid_constant__ Arguments arguments)

SYMM_ENTRY(symm_Barrier, CallArguments) {
  CudaBlock::AwaitPredecessor();
  Barrier(CudaBlock(), arguments);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `routine` names a template.
#define SYMM_DEFINE(routine, Arguments, type, ranks)                                \
  SYMM_ENTRY(symm_##routine##_Sum##type##_##ranks, Arguments) {                     \
    CudaBlock::AwaitPredecessor();                                                  \
    routine<Sum<CudaBlock, abi::DataType::k##type>, ranks>(CudaBlock(), arguments); \
  }
SYMM_REDUCING_KERNELS(SYMM_DEFINE)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace symm::kernels

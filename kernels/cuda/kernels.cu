// The GPU entry points. kKernels has their names.

#include "kernels/catalog.h"
#include "kernels/collectives/all.h"
#include "kernels/cuda/block.cuh"

namespace symm::kernels {

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments name templates and types.
#define SYMM_ENTRY(name, Arguments, ...)                                               \
  extern "C" __global__ __launch_bounds__(                                             \
      Arguments::kThreads, 2) void name(const __grid_constant__ Arguments arguments) { \
    using Block = CudaBlock<Arguments::kThreads>;                                      \
    if (!Arguments::kAwaitsPredecessor) Block::AwaitPredecessor();                     \
    __VA_ARGS__(Block(), arguments);                                                   \
  }

#define SYMM_PLAIN(routine, function, Arguments) SYMM_ENTRY(symm_##routine, Arguments, function)
#define SYMM_REDUCING(routine, function, Arguments, type, ranks) \
  SYMM_ENTRY(symm_##routine##_##type##_##ranks, Arguments,       \
             function<OperatorFor<Block, abi::DataType::k##type>, ranks>)
SYMM_KERNELS(SYMM_PLAIN, SYMM_REDUCING)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace symm::kernels

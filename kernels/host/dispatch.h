// Runs one block of any kernel on the calling thread.
#pragma once

#include "kernels/collectives/all.h"
#include "kernels/launch.h"

namespace symm::kernels {

template <typename Block>
void RunBlock(const Launch& launch, uint32_t index) {
  const Block block(index, launch.blocks);
  switch (launch.kernel) {
// NOLINTBEGIN(bugprone-macro-parentheses): these arguments name templates and types.
#define SYMM_PLAIN(routine, function, Arguments) \
  case FindKernel(Routine::k##routine):          \
    return function(block, std::get<Arguments>(launch.arguments));
#define SYMM_REDUCING(routine, function, Arguments, type, ranks)        \
  case FindKernel(Routine::k##routine, abi::DataType::k##type, ranks):  \
    return function<OperatorFor<Block, abi::DataType::k##type>, ranks>( \
        block, std::get<Arguments>(launch.arguments));
    SYMM_KERNELS(SYMM_PLAIN, SYMM_REDUCING)
// NOLINTEND(bugprone-macro-parentheses)
#undef SYMM_REDUCING
#undef SYMM_PLAIN
    default:
      return;
  }
}

}  // namespace symm::kernels

// Runs one block of any kernel on the calling thread.
#pragma once

#include <type_traits>

#include "kernels/catalog.h"
#include "kernels/collectives/all.h"

namespace symm::kernels {

template <typename Arguments>
const Arguments& ArgumentsOf(const Launch& launch) {
  if constexpr (std::is_same_v<Arguments, WindowArguments>) {
    return launch.arguments;
  } else {
    return launch.arguments.call;
  }
}

template <typename Block>
void RunBlock(const Launch& launch, uint32_t index) {
  const Block block(index, launch.blocks);
  switch (launch.kernel) {
// NOLINTBEGIN(bugprone-macro-parentheses): `routine` names a template.
#define SYMM_CASE(routine, Arguments, type, ranks)                                             \
  case FindKernel(Routine::k##routine, abi::DataType::k##type, ranks):                         \
    routine<Sum<Block, abi::DataType::k##type>, ranks>(block, ArgumentsOf<Arguments>(launch)); \
    break;
    SYMM_REDUCING_KERNELS(SYMM_CASE)
// NOLINTEND(bugprone-macro-parentheses)
#undef SYMM_CASE
    default:
      Barrier(block, launch.arguments.call);
  }
}

}  // namespace symm::kernels

#include "kernels/host/emulation.h"

#include "kernels/collectives/any_reduction.h"
#include "kernels/host/block.h"

namespace symm::kernels {

Vector EmulatedSum(abi::DataType type, const void* multicast) {
  const Arithmetic how{type, abi::Reduction::kSum, 0, 0};
  const AnyReduction<HostBlock> op(how);
  Accumulator<AnyReduction<HostBlock>, 4> sum;
  int turn = 0;
  for (const std::byte* bound : BoundTo(multicast))
    sum.Fold(op, turn++, HostBlock::Load<Vector>(bound));
  return sum.Result(op);
}

Launch LaunchOf(size_t kernel, uint32_t blocks, const void* arguments) {
  switch (kKernels[kernel].routine) {
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-branch-clone): `Arguments` is a type.
#define SYMM_CASE(routine, function, Arguments) \
  case Routine::k##routine:                     \
    return {kernel, blocks, 1, kWith<Arguments>, *static_cast<const Arguments*>(arguments)};
    SYMM_ROUTINES(SYMM_CASE)
// NOLINTEND(bugprone-macro-parentheses,bugprone-branch-clone)
#undef SYMM_CASE
  }
  __builtin_unreachable();
}

}  // namespace symm::kernels

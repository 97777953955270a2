#include "kernels/host/multicast.h"

#include "kernels/arithmetic/float_sum.h"
#include "kernels/host/block.h"

namespace symm::kernels {

Vector EmulatedSum(abi::DataType type, const void* multicast) {
  const Arithmetic how{type, abi::Reduction::kSum, 0, 0};
  const FloatSum<HostBlock> op(how);
  PartialSum sum;
  for (const std::byte* bound : BoundTo(multicast)) {
    const Vector part[] = {HostBlock::Load<Vector>(bound)};
    op.Fold(sum, 0, 1, part);
  }
  return op.End(sum);
}

}  // namespace symm::kernels

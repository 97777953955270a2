#include "kernels/host/emulation.h"

#include "kernels/catalog.h"
#include "kernels/host/block.h"

namespace symm::kernels {
namespace {

template <typename Arguments>
Launch LaunchWith(size_t kernel, uint32_t blocks, const void* arguments) {
  return {kernel, blocks, 1, kWith<Arguments>, *static_cast<const Arguments*>(arguments)};
}

template <typename... Kernels>
constexpr auto MakersOf(KernelList<Kernels...> /*list*/) {
  return std::array{LaunchWith<typename Kernels::Arguments>...};
}

}  // namespace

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

Launch LaunchOf(size_t kernel, uint32_t blocks, const void* arguments) {
  return MakersOf(Catalog()).at(kernel)(kernel, blocks, arguments);
}

}  // namespace symm::kernels

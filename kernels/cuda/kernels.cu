// The GPU entry points. KernelSymbols has their names.

#include <array>

#include "kernels/catalog.h"
#include "kernels/cuda/block.cuh"

namespace symm::kernels {

template <typename Kernel>
__global__ __launch_bounds__(kThreadsOf<Kernel>,
                             2) void Entry(const __grid_constant__
                                           typename Kernel::Arguments arguments) {
  Kernel::Run(BlockOf<CudaBlock>(arguments.turn, blockIdx.x, gridDim.x), arguments);
}

template <typename... Kernels>
auto EntriesOf(KernelList<Kernels...> /*list*/) {
  return std::array{reinterpret_cast<const void*>(Entry<Kernels>)...};
}

// Naming them is what puts them in the image.
auto AllEntries() { return EntriesOf(Catalog()); }

}  // namespace symm::kernels

#include "kernels/host/emulation.h"

namespace symm::kernels {

Launch LaunchOf(size_t kernel, uint32_t blocks, const void* arguments) {
  return {kernel, blocks, 1, *static_cast<const WindowArguments*>(arguments)};
}

}  // namespace symm::kernels

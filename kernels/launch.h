// What a plan asks of a stream.
#pragma once

#include <variant>

#include "kernels/catalog.h"
#include "kernels/collectives/arguments.h"

namespace symm::kernels {

struct Launch {
  size_t kernel;  // In kKernels.
  uint32_t blocks;
  uint32_t threads;  // On a GPU.
  std::variant<CallArguments, WindowArguments, UnevenArguments, TransferArguments, SignalArguments>
      arguments;

  const void* parameter() const {
    return std::visit([](const auto& held) -> const void* { return &held; }, arguments);
  }
};

// These two take no multiprocessor.
struct EngineCopy {
  void* to;
  const void* from;
  uint64_t bytes;
};
struct WriteValue {
  uint32_t* word;
  uint32_t value;
};

using Step = std::variant<Launch, EngineCopy, WriteValue>;

}  // namespace symm::kernels

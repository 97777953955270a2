// Every kernel, listed once. Both back ends build their tables from this list.
#pragma once

#include <cstdint>
#include <iterator>

#include "kernels/collectives/arguments.h"
#include "proto/abi/fingerprint.h"

// X(routine, its arguments, type, group size), for each reducing kernel. Size 0 serves any group.
// A small all-reduce is bound by its instruction count, so common sizes get kernels of their own.
#define SYMM_FOR_COMMON_SIZES(X, routine, Arguments, type) \
  X(routine, Arguments, type, 0)                           \
  X(routine, Arguments, type, 2) X(routine, Arguments, type, 4) X(routine, Arguments, type, 8)
#define SYMM_REDUCING_KERNELS_OF(X, type)                    \
  SYMM_FOR_COMMON_SIZES(X, Push, CallArguments, type)        \
  SYMM_FOR_COMMON_SIZES(X, PushTwoShot, CallArguments, type) \
  SYMM_FOR_COMMON_SIZES(X, TwoShot, WindowArguments, type)   \
  X(OneShot, WindowArguments, type, 0)                       \
  X(StagedOneShot, CallArguments, type, 0)                   \
  X(StagedTwoShot, CallArguments, type, 0)
#define SYMM_REDUCING_KERNELS(X)       \
  SYMM_REDUCING_KERNELS_OF(X, Float32) \
  SYMM_REDUCING_KERNELS_OF(X, Float16) \
  SYMM_REDUCING_KERNELS_OF(X, Bfloat16)

namespace symm::kernels {

enum class Routine : uint8_t {
  kBarrier,
  kPush,
  kPushTwoShot,
  kOneShot,
  kTwoShot,
  kStagedOneShot,
  kStagedTwoShot,
};

struct Kernel {
  Routine routine;
  abi::DataType type;
  int ranks;
  const char* symbol;  // In the GPU image.
};

#define SYMM_DESCRIBE(routine, Arguments, type, ranks) \
  {Routine::k##routine, abi::DataType::k##type, ranks, "symm_" #routine "_Sum" #type "_" #ranks},
inline constexpr Kernel kKernels[] = {{Routine::kBarrier, abi::DataType::kNone, 0, "symm_Barrier"},
                                      SYMM_REDUCING_KERNELS(SYMM_DESCRIBE)};
#undef SYMM_DESCRIBE
inline constexpr size_t kKernelCount = std::size(kKernels);

// The index of the best kernel for a group of that size.
constexpr size_t FindKernel(Routine routine, abi::DataType type, int ranks) {
  size_t found = 0;
  for (size_t i = 0; i < kKernelCount; ++i) {
    if (kKernels[i].routine != routine || kKernels[i].type != type) continue;
    if (kKernels[i].ranks == ranks) return i;
    if (kKernels[i].ranks == 0) found = i;
  }
  return found;
}

struct Launch {
  size_t kernel;  // In kKernels.
  uint32_t blocks;
  uint32_t threads;  // On a GPU.
  // A kernel that takes CallArguments reads only `call`; the tables are then left unset.
  WindowArguments arguments;
};

}  // namespace symm::kernels

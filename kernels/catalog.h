// Every kernel, listed once. Both back ends build their tables from this list.
#pragma once

#include <array>
#include <cstdint>
#include <iterator>

#include "proto/abi/fingerprint.h"

// clang-format off

// X(routine, its function, its arguments)
#define SYMM_PLAIN_ROUTINES(X)                            \
  X(Barrier, Barrier, CallArguments)                      \
  X(MultimemBarrier, MultimemBarrier, CallArguments)      \
  X(Resume, Resume, CallArguments)                        \
  X(WindowMove, WindowMove, WindowArguments)              \
  X(StagedMove, StagedMove, CallArguments)                \
  X(StagedMoveUneven, StagedMove, UnevenArguments)        \
  X(StagedBroadcast, StagedBroadcast, CallArguments)      \
  X(PullUneven, PullUneven, UnevenArguments)              \
  X(Multimem, Multimem, WindowArguments)                  \
  X(ProbeMulticast, ProbeMulticast, CallArguments)        \
  X(CountedAllToAll, CountedAllToAll, RoutedArguments)    \
  X(MoeDispatch, MoeDispatch, RoutedArguments)            \
  X(Transfer, Transfer, TransferArguments)                \
  X(Signal, Signal, SignalArguments)

// A small call is bound by its instruction count, so those routines have kernels for common
// group sizes.
#define SYMM_ROUTINES_BY_SIZE(X, ...)                                     \
  X(Push, Push, CallArguments __VA_OPT__(,) __VA_ARGS__)                  \
  X(PushTwoShot, PushTwoShot, CallArguments __VA_OPT__(,) __VA_ARGS__)    \
  X(PushReduce, PushReduce, CallArguments __VA_OPT__(,) __VA_ARGS__)      \
  X(TwoShot, TwoShot, WindowArguments __VA_OPT__(,) __VA_ARGS__)
#define SYMM_ROUTINES_BY_TYPE(X, ...)                                         \
  SYMM_ROUTINES_BY_SIZE(X, __VA_ARGS__)                                       \
  X(WindowReduce, WindowReduce, WindowArguments __VA_OPT__(,) __VA_ARGS__)    \
  X(StagedTwoShot, StagedTwoShot, CallArguments __VA_OPT__(,) __VA_ARGS__)    \
  X(StagedReduce, StagedReduce, CallArguments __VA_OPT__(,) __VA_ARGS__)      \
  X(OneShot, OneShot, WindowArguments __VA_OPT__(,) __VA_ARGS__)              \
  X(StagedOneShot, StagedOneShot, CallArguments __VA_OPT__(,) __VA_ARGS__)
#define SYMM_REDUCING_ROUTINES(X, ...)                                              \
  SYMM_ROUTINES_BY_TYPE(X, __VA_ARGS__)                                             \
  X(PushMove, PushMove, CallArguments __VA_OPT__(,) __VA_ARGS__)                    \
  X(StagedReduceUneven, StagedReduce, UnevenArguments __VA_OPT__(,) __VA_ARGS__)
// These take only the types that have kernels.
#define SYMM_FUSED_BY_SIZE(X, ...)                                                \
  X(PushNorm, PushNorm, NormArguments __VA_OPT__(,) __VA_ARGS__)                  \
  X(PushTwoShotNorm, PushTwoShotNorm, NormArguments __VA_OPT__(,) __VA_ARGS__)
#define SYMM_FUSED_ROUTINES(X, ...)                                       \
  SYMM_FUSED_BY_SIZE(X, __VA_ARGS__)                                      \
  X(TwoShotNorm, TwoShotNorm, NormArguments __VA_OPT__(,) __VA_ARGS__)    \
  X(PairNorm, PairNorm, NormArguments __VA_OPT__(,) __VA_ARGS__)          \
  X(MoeCombine, MoeCombine, RoutedArguments __VA_OPT__(,) __VA_ARGS__)

// REDUCING also gets a type and a group size. A kernel with a type only sums it. Type None serves
// every type and reduction, and size 0 every group.
#define SYMM_SUM_KERNELS(REDUCING, type)      \
  SYMM_ROUTINES_BY_TYPE(REDUCING, type, 0)    \
  SYMM_FUSED_ROUTINES(REDUCING, type, 0)      \
  SYMM_ROUTINES_BY_SIZE(REDUCING, type, 2)    \
  SYMM_ROUTINES_BY_SIZE(REDUCING, type, 4)    \
  SYMM_ROUTINES_BY_SIZE(REDUCING, type, 8)
#define SYMM_KERNELS(PLAIN, REDUCING)         \
  SYMM_PLAIN_ROUTINES(PLAIN)                  \
  SYMM_REDUCING_ROUTINES(REDUCING, None, 0)   \
  REDUCING(PushMove, PushMove, CallArguments, None, 2)  \
  REDUCING(PushMove, PushMove, CallArguments, None, 4)  \
  REDUCING(PushMove, PushMove, CallArguments, None, 8)  \
  SYMM_SUM_KERNELS(REDUCING, Float32)         \
  SYMM_SUM_KERNELS(REDUCING, Float16)         \
  SYMM_SUM_KERNELS(REDUCING, Bfloat16)        \
  REDUCING(PushNorm, PushNorm, NormArguments, Bfloat16, 2)  \
  SYMM_FUSED_BY_SIZE(REDUCING, Bfloat16, 4)   \
  SYMM_FUSED_BY_SIZE(REDUCING, Bfloat16, 8)   \
  REDUCING(WindowPairNorm, WindowPairNorm, WideNormArguments, Bfloat16, 2)        \
  REDUCING(WindowTwoShotNorm, WindowTwoShotNorm, WideNormArguments, Bfloat16, 4)  \
  REDUCING(WindowTwoShotNorm, WindowTwoShotNorm, WideNormArguments, Bfloat16, 8)
// These have no general kernel.
#define SYMM_SPECIAL_ROUTINES(X)                          \
  X(WindowPairNorm, WindowPairNorm, WideNormArguments)    \
  X(WindowTwoShotNorm, WindowTwoShotNorm, WideNormArguments)
#define SYMM_ROUTINES(X) \
  SYMM_PLAIN_ROUTINES(X) SYMM_REDUCING_ROUTINES(X) SYMM_FUSED_ROUTINES(X) SYMM_SPECIAL_ROUTINES(X)

// clang-format on

namespace symm::kernels {

#define SYMM_NAME(routine, function, Arguments) k##routine,
enum class Routine : uint8_t { SYMM_ROUTINES(SYMM_NAME) };
#undef SYMM_NAME

struct Kernel {
  Routine routine;
  abi::DataType sums;
  int ranks;
  const char* symbol;  // In the GPU image.
};

#define SYMM_PLAIN(routine, function, Arguments) \
  {Routine::k##routine, abi::DataType::kNone, 0, "symm_" #routine},
#define SYMM_REDUCING(routine, function, Arguments, type, ranks) \
  {Routine::k##routine, abi::DataType::k##type, ranks, "symm_" #routine "_" #type "_" #ranks},
inline constexpr Kernel kKernels[] = {SYMM_KERNELS(SYMM_PLAIN, SYMM_REDUCING)};
#undef SYMM_REDUCING
#undef SYMM_PLAIN
inline constexpr size_t kKernelCount = std::size(kKernels);

// What FindKernel gives for a call that has no kernel.
inline constexpr uint8_t kNoKernel = 0xff;
static_assert(kKernelCount <= kNoKernel);

namespace internal {

// [routine][type][ranks]. The list goes from the general to the special, so later entries win.
inline constexpr auto kBestKernels = [] {
  std::array<std::array<std::array<uint8_t, 9>, 4>, 40> best{};
  for (auto& routine : best) {
    for (auto& type : routine) type.fill(kNoKernel);
  }
  for (size_t i = 0; i < kKernelCount; ++i) {
    const Kernel& kernel = kKernels[i];
    for (int type = 0; type < 4; ++type) {
      for (int ranks = 0; ranks < 9; ++ranks) {
        if (kernel.sums != abi::DataType::kNone && static_cast<int>(kernel.sums) != type) continue;
        if (kernel.ranks != 0 && kernel.ranks != ranks) continue;
        best.at(static_cast<size_t>(kernel.routine))[type][ranks] = static_cast<uint8_t>(i);
      }
    }
  }
  return best;
}();

}  // namespace internal

// The index of the best kernel. `sums` is the type if the call is a plain sum, and otherwise kNone.
constexpr size_t FindKernel(Routine routine, abi::DataType sums = abi::DataType::kNone,
                            int ranks = 0) {
  return internal::kBestKernels[static_cast<size_t>(routine)]
                               [sums <= abi::DataType::kBfloat16 ? static_cast<size_t>(sums) : 0]
                               [ranks <= 8 ? ranks : 0];
}

}  // namespace symm::kernels

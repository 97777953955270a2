// Every kernel, listed once. Both back ends build their tables from this list.
//
// A kernel is a type with `Arguments` and a static Run(block, arguments). It calls
// AwaitPredecessor, or opens an Exchange, before it reads anything that earlier work may write.
// Kernels that do the same job also have Takes(arguments). They speak the same protocols, so ranks
// may differ in which they run.
#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/arithmetic/any_reduction.h"
#include "kernels/collectives/barrier.h"
#include "kernels/collectives/counted_all_to_all.h"
#include "kernels/collectives/local.h"
#include "kernels/collectives/moe.h"
#include "kernels/collectives/movement.h"
#include "kernels/collectives/multimem.h"
#include "kernels/collectives/norm.h"
#include "kernels/collectives/reduction.h"
#include "kernels/collectives/signal.h"
#include "kernels/collectives/transfer.h"
#include "kernels/collectives/uneven.h"

namespace symm::kernels {

template <typename... Kernels>
struct KernelList {
  template <typename... More>
  constexpr KernelList<Kernels..., More...> operator+(KernelList<More...> /*more*/) const {
    return {};
  }

  template <typename Kernel>
    requires(std::is_same_v<Kernel, Kernels> || ...)
  static constexpr size_t IndexOf() {
    size_t index = 0;
    (void)((!std::is_same_v<Kernel, Kernels> && ++index != 0) && ...);
    return index;
  }
};

namespace catalog {

using enum abi::Algorithm;
using enum abi::DataType;
using enum NormForm;

template <int kDepth>
using Short = Only<kOneShot, kPush, kDepth, true>;

// kRanks is the largest group that a kernel serves, and 0 any; IsExactSize has the exceptions. A
// thread has all the ranks' loads in flight at once, so a kernel for few ranks takes several
// vectors at a time.
template <template <typename> class Op, int kRanks>
using Pushes = KernelList<Reduction<Op, kRanks, Short<kRanks == 2 ? 2 : 1>>>;
template <template <typename> class Op, int kRanks>
using LeanReductions =
    decltype(Pushes<Op, kRanks>() +
             KernelList<Reduction<Op, kRanks, Only<kOneShot, kPushTwoShot, 1, true>>,
                        Reduction<Op, kRanks, Only<kTwoShot, kPushTwoShot, 1, true>>,
                        Reduction<Op, kRanks, Only<kTwoShot, kTwoShot, 8, false>>>());

template <int kRanks>
using LeanRest =
    KernelList<Reduction<FloatSum, kRanks, Only<kOneShot, kOneShot, 8, false>>,
               Movement<kRanks, Short<1>>, Movement<kRanks, Only<kOneShot, kOneShot, 8, false>>>;

template <int kRanks, NormForm kForm>
using LeanNorms =
    KernelList<AllReduceNorm<kBfloat16, kRanks, Short<1>, kForm>,
               AllReduceNorm<kBfloat16, kRanks, Only<kOneShot, kPushTwoShot, 1, true>, kForm>,
               AllReduceNorm<kBfloat16, kRanks, Only<kOneShot, kOneShot, 8, false>, kForm>,
               AllReduceNorm<kBfloat16, kRanks, Only<kTwoShot, kTwoShot, 8, false>, kForm>>;

// A model's shortest calls only push, and start with cold caches. These have no other code to
// fetch.
template <int kRanks>
using Decoding =
    KernelList<Reduction<Bfloat16Sum, kRanks, WithoutDirect<Short<kRanks == 2 ? 2 : 1>>>,
               AllReduceNorm<kBfloat16, kRanks, WithoutDirect<Short<1>>, kPlain>>;

template <int kRanks>
using LeanBfloat16 = decltype(Decoding<kRanks>() + LeanReductions<Bfloat16Sum, kRanks>() +
                              LeanNorms<kRanks, kPlain>() + LeanNorms<kRanks, kScaled>() +
                              LeanNorms<kRanks, kAny>());
template <int kRanks>
using LeanFloats = decltype(LeanReductions<FloatSum, kRanks>() + LeanRest<kRanks>());

template <typename Ways>
using General =
    KernelList<Movement<0, Ways>, Reduction<FloatSum, 0, Ways>, Reduction<AnyReduction, 0, Ways>,
               AllReduceNorm<kBfloat16, 0, Ways, kAny>, AllReduceNorm<kBfloat16, 0, Ways>,
               AllReduceNorm<kFloat16, 0, Ways>, AllReduceNorm<kFloat32, 0, Ways>>;

// Multicast is a property of these alone, so that the others have no instruction for it.
using Multicasting = KernelList<Multimem, StagedMultimemOneShot, StagedMultimemTwoShot,
                                MultimemNorm<kBfloat16>, MultimemNorm<kBfloat16, kAny>,
                                MultimemNorm<kFloat16>, MultimemNorm<kFloat32>, ProbeMulticast>;

// Between them these take every call.
using Complete =
    decltype(KernelList<Reduction<FloatSum, 4, ThroughStaging>>() + General<ThroughInbox>() +
             General<ThroughStaging>() + Multicasting() +
             KernelList<Barrier, Rejoin, Uneven, Transfer, Signal, LocalCopy,
                        LocalReduction<FloatSum, 4>, LocalReduction<FloatSum, 0>,
                        LocalReduction<AnyReduction, 0>, CountedAllToAll, MoeDispatch,
                        MoeCombine<kBfloat16>, MoeCombine<kFloat16>, MoeCombine<kFloat32>>());

}  // namespace catalog

// A call gets the first that takes it.
using Catalog =
    decltype(catalog::LeanBfloat16<2>() + catalog::LeanBfloat16<4>() + catalog::LeanBfloat16<8>() +
             catalog::LeanFloats<2>() + catalog::LeanFloats<4>() + catalog::LeanFloats<8>() +
             catalog::LeanFloats<7>() + catalog::LeanNorms<7, NormForm::kScaled>() +
             catalog::Complete());

// Lean kernels gain a CPU nothing. It has these few so that their code is tested there.
using HostCatalog = decltype(catalog::Decoding<2>() + catalog::LeanNorms<4, NormForm::kScaled>() +
                             catalog::LeanFloats<4>() + catalog::Pushes<FloatSum, 2>() +
                             catalog::Pushes<FloatSum, 7>() + catalog::Complete());

// Whether it is one of several that do the same job.
template <typename Kernel>
concept Chosen = requires { Kernel::Takes; };

// In a block, at most.
template <typename Kernel>
inline constexpr uint32_t kThreadsOf = kMaxThreads;
template <typename Kernel>
  requires(Kernel::kThreads != 0)
inline constexpr uint32_t kThreadsOf<Kernel> = Kernel::kThreads;

template <typename Kernel>
inline constexpr size_t kIndexOf = Catalog::IndexOf<Kernel>();

// The block of a launch that has `blocks`, as its call numbers it.
template <typename Block>
SYMM_INLINE Block BlockOf(const Turn& turn, uint32_t index, uint32_t blocks) {
  return Block(turn.first_block + index, turn.call_blocks != 0 ? turn.call_blocks : blocks);
}

}  // namespace symm::kernels

// Which of the algorithms a kernel has.
#pragma once

#include "kernels/arguments.h"
#include "kernels/protocol/exchange.h"

namespace symm::kernels {

constexpr bool UsesInbox(abi::Algorithm algorithm) {
  return algorithm == abi::Algorithm::kPush || algorithm == abi::Algorithm::kPushTwoShot;
}
constexpr bool UsesInbox(const CallArguments& args) {
  return UsesInbox(args.direct) || UsesInbox(args.indirect);
}

// A general kernel has the direct ones, and one kind of the others.
template <bool kThroughInbox>
struct AllOfAKind {
  static constexpr bool kLean = false;
  static constexpr bool kHasDirect = true;
  static constexpr bool kOneChunk = false;
  static constexpr int kDepth = 8;
  static constexpr bool kInbox = kThroughInbox;
  static constexpr uint32_t kThreads = kInbox ? kInboxThreads : kMaxThreads;

  // `ranks` is the largest group that the kernel serves, or 0 for any.
  static bool Takes(const CallArguments& args, int ranks) {
    return (ranks == 0 || args.size <= ranks) && UsesInbox(args) == kInbox;
  }

  template <abi::Algorithm kAlgorithm>
  SYMM_INLINE static bool Runs(const CallArguments& args, bool direct) {
    using enum abi::Algorithm;
    const bool has = kAlgorithm == kPush || kAlgorithm == kPushTwoShot ? kInbox : direct || !kInbox;
    return has && (direct ? args.direct : args.indirect) == kAlgorithm;
  }
};
using ThroughInbox = AllOfAKind<true>;
using ThroughStaging = AllOfAKind<false>;

// A lean one has one direct algorithm, and one other. block.h has the other two parameters.
template <abi::Algorithm kDirect, abi::Algorithm kIndirect, int kMostDepth, bool kSingle>
struct Only {
  static constexpr bool kLean = true;
  static constexpr bool kHasDirect = true;
  static constexpr int kDepth = kMostDepth;
  static constexpr uint32_t kThreads = kMaxThreads;
  static constexpr bool kOneChunk = kSingle;

  static bool Takes(const CallArguments& args, int ranks) {
    return (IsExactSize(ranks) ? args.size == ranks : args.size > 1 && args.size <= ranks) &&
           args.aligned() && args.bytes % 16 == 0 && (args.one_chunk || !kOneChunk) &&
           (args.direct == kDirect || args.direct == abi::Algorithm::kAuto) &&
           (args.indirect == kIndirect || args.indirect == abi::Algorithm::kAuto);
  }

  template <abi::Algorithm kAlgorithm>
  SYMM_INLINE static bool Runs(const CallArguments& /*args*/, bool direct) {
    return (direct ? kDirect : kIndirect) == kAlgorithm;
  }
};

// For those of its calls that are never direct.
template <typename Ways>
struct WithoutDirect : Ways {
  static constexpr bool kHasDirect = false;

  static bool Takes(const CallArguments& args, int ranks) {
    return !args.may_be_direct() && Ways::Takes(args, ranks);
  }
};

template <typename Ways, typename Block>
SYMM_INLINE auto BlockFor(const Block& block) {
  if constexpr (Ways::kLean) {
    return Lean<Block, Ways::kDepth, Ways::kOneChunk>(block);
  } else {
    return block;
  }
}

}  // namespace symm::kernels

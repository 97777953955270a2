// What the plans have in common: how a message is cut, and which kernel and threads take it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/catalog.h"
#include "kernels/planner.h"

namespace symm::kernels {

// Blocks that sweep a message side by side suit DRAM better than a long run each.
inline constexpr uint32_t kSweptBytes = 128 << 10;

constexpr bool IsSliced(abi::Algorithm algorithm) {
  return algorithm == abi::Algorithm::kTwoShot || algorithm == abi::Algorithm::kPushTwoShot ||
         algorithm == abi::Algorithm::kMultimemTwoShot;
}

inline void Sign(const abi::Call& call, CallArguments& args) {
  args.fingerprint = abi::Pack(call);
  args.hash = abi::HashOf(args.fingerprint);
}

// A call with `if_shared` may run either way. One on windows runs directly, unless it only pushes,
// or is a one-shot whose peers would read what it overwrites.
inline void SetAlgorithms(const abi::Call& call, bool reachable, bool overwrites,
                          CallArguments& args) {
  const bool direct = reachable && call.algorithm != abi::Algorithm::kPush &&
                      (call.algorithm != abi::Algorithm::kOneShot || !overwrites);
  args.access = direct ? Access::kWindows : Access::kNone;
  args.direct = direct ? call.algorithm : call.if_shared;
  args.indirect = direct ? abi::Algorithm::kAuto : call.algorithm;
  if (call.if_shared != abi::Algorithm::kAuto) args.access = Access::kWithheld;
}

// The most that a block can take at once by an algorithm that goes through scratch. `slots` is how
// many ranks then write to one area of staging.
inline uint32_t ScratchLimit(const GroupShape& shape, const ScratchLayout& layout, uint32_t blocks,
                             abi::Algorithm algorithm, uint32_t slots) {
  const uint32_t slices = IsSliced(algorithm) ? shape.size : 1;
  if (UsesInbox(algorithm)) return layout.channels * kTileBytes * slices;
  const uint32_t area = std::min(layout.staging_bytes, StagedBytes(shape, blocks));
  return std::max(area / std::max(slots, slices) / kTileBytes, 1U) * kTileBytes * slices;
}

// Gives every block equally many chunks of at most `limit`, in whole `unit`s if that allows.
inline uint32_t ChunkBytes(uint64_t bytes, uint32_t blocks, uint32_t limit, uint32_t unit) {
  const uint64_t share = DivideUp(bytes, blocks);
  if (limit > unit) limit -= limit % unit;
  const uint64_t even = share > limit ? DivideUp(share, DivideUp(share, limit)) : share;
  return static_cast<uint32_t>(std::min<uint64_t>(RoundUp(even, unit), limit));
}

// cut(blocks) gives how many of them it uses. Repeating it until that is all of them makes the cut
// a function of their number, which is all that the fingerprint shows.
template <typename Cut>
uint32_t SettleBlocks(uint32_t blocks, Cut cut) {
  for (uint32_t used = cut(blocks); used != blocks; used = cut(blocks)) blocks = used;
  return blocks;
}

// A thread for each vector and a warp for each peer, and a spare warp for the greetings.
inline uint32_t ThreadsFor(uint64_t bytes, int ranks, uint32_t most = kMaxThreads) {
  const uint64_t warps =
      std::max<uint64_t>(DivideUp(bytes, kTileBytes), std::max(ranks - 1, 1)) + 1;
  return static_cast<uint32_t>(std::min<uint64_t>(warps * 32, most));
}

struct Choice {
  size_t kernel;
  uint32_t most_threads;
};

// The first kernel of the catalogue that takes the call. There is one for any that is planned.
template <typename Arguments, typename... Kernels>
Choice ChooseKernel(KernelList<Kernels...> /*catalog*/, const Arguments& args) {
  Choice choice{};
  const auto takes = [&]<typename Kernel>(std::type_identity<Kernel>) {
    if constexpr (std::is_same_v<typename Kernel::Arguments, Arguments> && Chosen<Kernel>) {
      if (!Kernel::Takes(args)) return false;
      choice = {kIndexOf<Kernel>, kThreadsOf<Kernel>};
      return true;
    }
    return false;
  };
  (void)(takes(std::type_identity<Kernels>()) || ...);
  return choice;
}

}  // namespace symm::kernels

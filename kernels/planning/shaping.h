// What the plans have in common: how a message is cut, and which kernel and threads take it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/catalog.h"
#include "kernels/planning/plans.h"

namespace symm::kernels {

// Blocks that sweep a message side by side suit DRAM better than a long run each.
inline constexpr uint32_t kSweptBytes = 128 << 10;

constexpr bool IsSliced(abi::Algorithm algorithm) {
  return algorithm == abi::Algorithm::kTwoShot || algorithm == abi::Algorithm::kPushTwoShot ||
         algorithm == abi::Algorithm::kMultimemTwoShot;
}

// What the tables go by. A rank of an uneven all-to-all knows only its own parts.
inline uint64_t MessageBytes(const Request& request, int ranks) {
  if (request.operation == abi::Operation::kAllToAllV) return abi::kMaxBytes;
  if (abi::IsUneven(request.operation)) {
    const auto parts =
        request.operation == abi::Operation::kAllGatherV ? request.receives : request.sends;
    return std::ranges::max(parts, {}, &Part::bytes).bytes * ranks;
  }
  return request.bytes() *
         (DividesInput(request.operation) || DividesOutput(request.operation) ? ranks : 1);
}

// Fills in what the request alone decides.
inline void Describe(const Request& request, CallArguments& args) {
  args.input = request.input.address;
  args.output = request.output.address;
  args.bytes = request.bytes();
  args.routes = request.routes();
  args.arithmetic = {request.type,  request.reduction,   args.size,
                     request.scale, args.local->weights, 1 / static_cast<float>(args.size)};
  args.alignment = AlignmentOf(BitsOf(args.input) | BitsOf(args.output) | args.routes.send_stride |
                               args.routes.receive_stride);
}

// Says how the peers reach `input_bytes` of the input and `output_bytes` of the output.
inline void Share(const Planner& planner, const Request& request, uint64_t input_bytes,
                  uint64_t output_bytes, CallArguments& args) {
  if (args.access == Access::kWindows) {
    uint64_t bits = args.alignment;
    const auto locate = [&](const Operand& operand) {
      for (const uint64_t start : operand.peers) bits |= start;
      return Locator{reinterpret_cast<const void*>(operand.peers_on_device), operand.place.offset,
                     0};
    };
    if (request.sharing() != Sharing::kOutput) args.shared_input = locate(request.input);
    if (args.writes_peers) args.shared_output = locate(request.output);
    args.alignment = AlignmentOf(bits | args.shared_input.offset | args.shared_output.offset);
    return;
  }
  if (args.access == Access::kNone || request.exporter == nullptr) return;

  // Peers count on what they are offered being aligned.
  const auto offer = [&](const std::byte* address, uint64_t bytes, Locator& locator) {
    if (BitsOf(address) % 16 != 0) return false;
    const Export found = request.exporter->Find(address, bytes);
    locator = {reinterpret_cast<const void*>(planner.ExportRow(found.slot)), found.offset,
               found.id};
    return found.id != 0;
  };
  // A rank that the peers need nothing of still takes part only while a row of its own is filled:
  // zeroing its rows is what keeps it away from mappings that its process is about to close.
  const bool needs_output = output_bytes != 0 && (args.writes_peers || input_bytes == 0);
  if ((input_bytes == 0 || offer(args.input, input_bytes, args.shared_input)) &&
      (!needs_output || offer(args.output, output_bytes, args.shared_output))) {
    args.access = Access::kOffered;
  }
}

// How many times its count a call's larger buffer holds. 0 if only the device knows.
constexpr uint64_t PartsOf(abi::Operation operation, int ranks) {
  using enum abi::Operation;
  if (operation >= kAllToAllCounted && operation <= kMoeCombine) return 0;
  const bool pipelined = operation == kPipelinedAllGather || operation == kPipelinedReduceScatter;
  return pipelined || DividesInput(operation) || DividesOutput(operation) ? ranks : 1;
}

inline void Sign(const abi::Call& call, CallArguments& args) {
  args.message_bytes =
      call.count * abi::ElementBytes(call.type) * PartsOf(call.operation, args.size);
  args.fingerprint = abi::Pack(call);
  args.hash = abi::HashOf(args.fingerprint);
}

// A call with `if_shared` may run either way. One on windows runs directly, unless it only pushes,
// or is a one-shot whose peers would read what it overwrites.
inline void SetAlgorithms(const GroupShape& shape, const abi::Call& call, bool reachable,
                          bool overwrites, CallArguments& args) {
  const bool only_pushes = call.algorithm == abi::Algorithm::kPush ||
                           (shape.topology == Topology::kPcie && UsesInbox(call.algorithm));
  const bool direct =
      reachable && !only_pushes && (call.algorithm != abi::Algorithm::kOneShot || !overwrites);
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
  uint32_t area = std::min(layout.staging_bytes, StagedBytes(shape, blocks));
  if (algorithm == abi::Algorithm::kMultimemTwoShot) area /= 2;  // The other half is for results.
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

// A thread for each vector and a warp for each peer. If there is room, one more warp records the
// call's start, which would delay a warp that has data, and a spare one takes the greetings.
inline uint32_t ThreadsFor(uint64_t bytes, int ranks, uint32_t most = kMaxThreads) {
  const uint64_t warps =
      std::max<uint64_t>(DivideUp(bytes, kTileBytes), std::max(ranks - 1, 1)) + 2;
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

// Every collective but all-reduce, with no copy. The plan gives each rank ranges to read and ranges
// to write, in its own memory or in peers' windows; no two ranks write the same byte.
//
// A peer's header says that its windows are ready. The barrier says that the peers are done with
// ours.
#pragma once

#include "kernels/collectives/copy.h"
#include "kernels/collectives/exchange.h"
#include "kernels/collectives/reduce.h"

namespace symm::kernels {

template <typename Block, typename Work>
SYMM_INLINE void WhileWindowsAreOpen(const Block& block, const WindowArguments& args, Work work) {
  Exchange<Block, 0, Header::kVouchesForMemory> exchange(block, args);
  if (!args.alone) {
    exchange.SendHeaders();
    exchange.CheckHeaders();
  }
  if (exchange.Sync()) work();
  if (args.alone) {
    block.ForEach(exchange.failed() ? 1 : 0,
                  [&](uint32_t) { device::detail::Fail(GroupOf(args), {}); });
    return;
  }
  if (exchange.Barrier()) Block::AdmitSuccessor();
  exchange.Finish();
}

// Each source goes to a target of its own, or the only source goes to every target.
template <typename Block>
SYMM_INLINE void WindowMove(const Block& block, const WindowArguments& args) {
  WhileWindowsAreOpen(block, args, [&] {
    if (args.sources == 0) return;
    const int each = args.sources == 1 ? args.targets : 1;
    // The blocks take turns over the sources' first slices, then over their second, and so on.
    int source = static_cast<int>(block.index() % args.sources);
    uint64_t at = block.index() / args.sources * args.slice_bytes;
    SYMM_NO_UNROLL
    while (at < args.bytes) {
      Spread(block, args.inputs.at[source] + at,
             RangesAt(each, [&](int i) { return args.outputs.at[source + i] + at; }),
             static_cast<uint32_t>(Clip(at, args.slice_bytes, args.bytes)), args.alignment);
      at += (source + block.count()) / args.sources * args.slice_bytes;
      source = static_cast<int>((source + block.count()) % args.sources);
    }
  });
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void WindowReduce(const Block& block, const WindowArguments& args) {
  WhileWindowsAreOpen(block, args, [&] {
    SYMM_NO_UNROLL
    for (uint64_t at = block.index() * args.slice_bytes; at < args.bytes;
         at += block.count() * args.slice_bytes) {
      Reduce(block, Op(args.arithmetic),
             RangesAt(args.size, [&](int rank) { return args.inputs.at[rank] + at; }),
             OneRange(args.outputs.at[0] + at), Clip(at, args.slice_bytes, args.bytes),
             args.aligned(), LayoutAt<Op>(args, at));
    }
  });
}

}  // namespace symm::kernels

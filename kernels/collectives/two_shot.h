// All-reduce on windows with the least traffic: each byte is read once and written once.
//
// Slice r of each block's one chunk belongs to rank r, which reads it from every input and writes
// the sum to every output. Only the owner touches a slice, so working in place is safe. A peer's
// header says that its windows are ready; the barrier says that the peers are done with ours.
#pragma once

#include "kernels/collectives/exchange.h"
#include "kernels/collectives/ranges.h"

namespace symm::kernels {

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void TwoShot(const Block& block, const WindowArguments& window) {
  const CallArguments& args = window.call;
  Exchange<Block, kRanks, Header::kVouchesForMemory> exchange(block, args);
  exchange.SendHeaders();
  exchange.CheckHeaders();

  if (exchange.Sync()) {
    const uint64_t chunk = args.slice_bytes * exchange.size();
    SYMM_NO_UNROLL
    for (uint64_t at = block.index() * chunk + args.rank * args.slice_bytes; at < args.bytes;
         at += block.count() * chunk) {
      Reduce<Op>(block,
                 RangesAt(exchange.size(), [&](int rank) { return window.inputs.at[rank] + at; }),
                 RangesAt(exchange.size(), [&](int rank) { return window.outputs.at[rank] + at; }),
                 Min(args.slice_bytes, args.bytes - at), args.aligned);
    }
    if (exchange.Barrier()) Block::AdmitSuccessor();
  }
  exchange.Finish();
}

}  // namespace symm::kernels

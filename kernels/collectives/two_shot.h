// All-reduce on windows with the least traffic: each byte is read once and written once.
//
// Slice r of each chunk belongs to rank r, which reads it from every input and writes
// the sum to every output. Only the owner touches a slice, so working in place is safe. A peer's
// header says that its windows are ready; the barrier says that the peers are done with ours.
#pragma once

#include "kernels/collectives/exchange.h"
#include "kernels/collectives/reduce.h"

namespace symm::kernels {

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void TwoShot(const Block& block, const WindowArguments& args) {
  Exchange<Block, kRanks, Header::kVouchesForMemory> exchange(block, args);
  exchange.SendHeaders();
  exchange.CheckHeaders();

  if (exchange.Sync()) {
    const uint64_t chunk = args.slice_bytes * exchange.size();
    SYMM_NO_UNROLL
    for (uint64_t start = block.index() * chunk; start < args.bytes;
         start += block.count() * chunk) {
      const uint32_t slice =
          SliceOf(static_cast<uint32_t>(Min(chunk, args.bytes - start)), exchange.size());
      const uint64_t at = start + args.rank * slice;
      Reduce(block, Op(args.arithmetic),
             RangesAt(exchange.size(), [&](int rank) { return args.inputs.at[rank] + at; }),
             RangesAt(exchange.size(), [&](int rank) { return args.outputs.at[rank] + at; }),
             Clip(at, slice, args.bytes), args.aligned());
    }
    if (exchange.Barrier()) Block::AdmitSuccessor();
  }
  exchange.Finish();
}

}  // namespace symm::kernels

// All-reduce and reduce with the least traffic: each byte is read once and written once.
//
// Slice r of each chunk belongs to rank r, which reads it from every input and writes the result to
// every output. Only the owner touches a slice, so working in place is safe. A peer's ready flag
// says that its operands may be used. Its arrival publishes what it wrote to ours, and is the one
// fence.
#pragma once

#include "kernels/arithmetic/reduce.h"
#include "kernels/protocol/exchange.h"
#include "kernels/protocol/routes.h"

namespace symm::kernels {

// With kToAll it is an all-reduce.
template <bool kToAll, typename Block, int kRanks, typename Op>
SYMM_INLINE void TwoShot(Exchange<Block, kRanks>& exchange, const Op& op, const Chunk& start,
                         const Directory& directory) {
  const CallArguments& args = exchange.args();
  const Span to = kToAll ? Span{0, exchange.size()} : Receivers(args);
  const auto chunk_at = [&](uint32_t step) { return EvenChunk(exchange.block(), args, step); };
  ForEachChunk<Block>(start, chunk_at, [&](const Chunk& chunk, bool /*last*/) {
    const Chunk own = Sliced<Block>(chunk, exchange.ranks())[args.rank];
    exchange.block().Together([&](uint32_t first, uint32_t stride) {
      Pour<Block, kRanks, false>(
          {first, stride, own.bytes, args.aligned()},
          ReducedInMemory<Block, kRanks, false>(op, exchange.size(), directory.inputs, own.at),
          RangesAt(to.count, [&](int i) {
            return Block::LoadShared(directory.outputs + to.first + i) + own.at;
          }));
    });
    return true;
  });
  exchange.template Close<Arrival::kPublishes>();
}

}  // namespace symm::kernels

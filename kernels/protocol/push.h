// Reducing in one one-way trip, for small messages in any memory.
//
// Each rank pushes its parts into the peers' inboxes, then reduces what arrives in its own. Nobody
// touches a peer's operands. inbox.h says why its places may be reused.
#pragma once

#include "kernels/arithmetic/reduce.h"
#include "kernels/protocol/inbox.h"

namespace symm::kernels {

template <typename Block, int kRanks, typename Op, typename Epilogue>
SYMM_INLINE void Push(Exchange<Block, kRanks>& exchange, const Op& op, Epilogue& epilogue,
                      const Chunk& first) {
  using Round = Round<Block, kRanks>;
  const CallArguments& args = exchange.args();
  const uint64_t stride = Epilogue::kOnlyAllReduces ? 0 : args.routes.send_stride;
  const auto chunk_at = [&](uint32_t step) { return epilogue.ChunkAt(step); };
  ForEachChunk<Block>(first, chunk_at, [&](const Chunk& chunk, bool last) {
    const uint32_t padded = Padded<kTileBytes>(chunk.bytes);
    const Round round(exchange, padded);
    if (stride == 0) {
      round.SendToAll(chunk);
    } else {
      round.SendParts([&](int rank) { return Chunk{chunk.at + rank * stride, chunk.bytes}; });
    }
    exchange.Begin();
    const std::byte* own = args.input + args.rank * stride + chunk.at;
    const typename Round::template Reduced<Op> source{round, op, own};
    const auto skip_rest = [&] {
      if (const uint32_t used = epilogue.receives() ? chunk.bytes : 0; used != padded) [[unlikely]]
        round.SkipRest([&](int) { return used; });
    };
    // Other epilogues have work to do while the block's threads meet.
    if constexpr (Block::kOneChunk && Epilogue::kOnlyStores && Epilogue::kToAll) {
      exchange.SaveAhead(round.Counted());
      epilogue.Take(chunk, source, skip_rest);
      exchange.FinishInEachWarp();
    } else {
      epilogue.Take(chunk, source, [&] {
        skip_rest();
        if (!round.End() || last) exchange.Finish();
      });
    }
    return !exchange.failed();
  });
}

}  // namespace symm::kernels

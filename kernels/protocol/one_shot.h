// Reducing by reading every rank's part.
//
// Directly, a peer's ready flag says that its input may be read, and its arrival that it has read
// ours. Neither needs a fence. No peer reads what this rank writes: the plan sees to that.
//
// Otherwise each chunk first goes to staging: the rank's own if all peers need the same part, and
// else that of the peer that it is for. There is one barrier a chunk.
#pragma once

#include "kernels/arithmetic/reduce.h"
#include "kernels/protocol/exchange.h"
#include "kernels/protocol/routes.h"

namespace symm::kernels {
namespace internal {

// Leaves in `starts` where each rank's part of the chunk is.
template <typename Op, typename Block, int kRanks>
SYMM_INLINE bool StageParts(Exchange<Block, kRanks>& exchange, const Chunk& chunk, uint64_t stride,
                            std::byte** starts) {
  const CallArguments& args = exchange.args();
  exchange.ResumeForStaging();
  const auto layout = LayoutAt<Op>(args, chunk.at);
  const auto place = [&](int sender, int receiver, uint32_t age) {
    return stride == 0 ? exchange.Staging(sender, age)
                       : exchange.Staging(receiver, age) + sender * args.slot_bytes;
  };
  // Our own part is staged only if it must be made contiguous.
  const int copies = stride == 0 ? 1 : exchange.size() - (layout.in_rows() ? 0 : 1);
  CopyEach<Drop::kSource>(
      exchange.block(), copies, args.alignment,
      [&](int i) {
        const int rank = exchange.Peer(i);
        return Move{args.input + rank * stride + chunk.at, place(args.rank, rank, 0),
                    exchange.failed() ? 0 : chunk.bytes};
      },
      layout);
  return exchange.Barrier([&] {
    exchange.block().ForEach(exchange.size(), [&](int rank) {
      starts[rank] = rank == args.rank && !layout.in_rows()
                         ? const_cast<std::byte*>(args.input) + rank * stride + chunk.at
                         : place(rank, args.rank, 1);
    });
  });
}

}  // namespace internal

template <typename Block, int kRanks, typename Op, typename Epilogue>
SYMM_INLINE void OneShot(Exchange<Block, kRanks>& exchange, const Op& op, Epilogue& epilogue,
                         const Chunk& first, Directory& directory, bool direct) {
  const CallArguments& args = exchange.args();
  const uint64_t stride = Epilogue::kOnlyAllReduces ? 0 : args.routes.send_stride;
  const auto chunk_at = [&](uint32_t step) { return epilogue.ChunkAt(step); };
  ForEachChunk<Block>(first, chunk_at, [&](const Chunk& chunk, bool last) {
    if (!direct && !internal::StageParts<Op>(exchange, chunk, stride, directory.inputs))
      return false;
    const auto source = ReducedInMemory<Block, kRanks, false>(
        op, exchange.size(), directory.inputs, direct ? args.rank * stride + chunk.at : 0,
        LayoutAt<Op>(args, chunk.at, direct));
    epilogue.Take(chunk, source, [&] {
      if (direct && last) exchange.template Arrive<Arrival::kDoneReading>();
    });
    return true;
  });
  direct ? exchange.template FinishWithPeers<Arrival::kDoneReading>() : exchange.Finish();
}

}  // namespace symm::kernels

// All-reduce in one one-way trip, for small messages in any memory.
//
// Each rank pushes its input as flagged lines into every peer's inbox, then sums the lines that
// arrive in its own. Nobody touches a peer's input or output. inbox.h says why slots may be reused.
#pragma once

#include "kernels/collectives/inbox.h"
#include "kernels/collectives/ranges.h"

namespace symm::kernels {

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void Push(const Block& block, const CallArguments& args) {
  using Unit = Op::Unit;
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  Inbox<Block, kRanks> inbox(exchange);
  exchange.SendHeaders();

  // The plan leaves no block without a chunk.
  const uint64_t first = block.index() * args.slice_bytes;
  SYMM_NO_UNROLL
  for (uint64_t at = first; at < args.bytes; at += block.count() * args.slice_bytes) {
    const auto bytes = static_cast<uint32_t>(Min(args.slice_bytes, args.bytes - at));
    const uint32_t lines = (bytes + 7) / 8;
    const auto load = [&](uint32_t offset) {
      return LoadPiece<Block, Unit, Payload>(args.input + at + offset, bytes - offset,
                                             args.aligned());
    };

    block.ForEach(lines, [&](uint32_t line) { inbox.SendToAll(0, line, load(line * 8)); });
    if (at == first) exchange.CheckHeaders();
    block.ForEach(lines, [&](uint32_t line) {
      const uint32_t offset = line * 8;
      const Payload sum = inbox.ReceiveAndReduce(Op(args.arithmetic), 0, line, load(offset));
      if (!exchange.failed()) Block::AdmitSuccessor();
      StorePiece<Block, Unit>(args.output + at + offset, bytes - offset, args.aligned(), sum);
    });
    if (!inbox.EndRounds(1)) break;
  }
  exchange.Finish();
}

}  // namespace symm::kernels

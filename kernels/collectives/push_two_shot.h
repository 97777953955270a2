// All-reduce in two one-way trips and no fence, for medium messages in any memory.
//
// Slice r of each chunk belongs to rank r. In one round every rank pushes each slice, as flagged
// lines, to its owner. In the next the owner pushes the sum to everyone. Slices past the message's
// end travel as zeros, so that every pair of ranks exchanges the same lines, as inbox.h requires.
#pragma once

#include "kernels/collectives/inbox.h"
#include "kernels/collectives/ranges.h"

namespace symm::kernels {

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushTwoShot(const Block& block, const CallArguments& args) {
  using Unit = Op::Unit;
  constexpr int kBatch = Inbox<Block, kRanks>::kBatch;
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  Inbox<Block, kRanks> inbox(exchange);
  exchange.SendHeaders();

  const auto slice = static_cast<uint32_t>(args.slice_bytes);
  const uint32_t chunk = slice * exchange.size();
  const uint64_t first = uint64_t{block.index()} * chunk;
  SYMM_NO_UNROLL
  for (uint64_t at = first; at < args.bytes; at += uint64_t{block.count()} * chunk) {
    const auto bytes = static_cast<uint32_t>(Min<uint64_t>(chunk, args.bytes - at));
    const bool whole = args.aligned() && bytes == chunk;
    const auto load = [&](int owner, uint32_t line, bool quickly) {
      const uint32_t offset = owner * slice + line * 8;
      return LoadPiece<Block, Unit, Payload>(args.input + at + offset,
                                             quickly ? 8 : bytes - Min(offset, bytes),
                                             quickly || args.aligned());
    };
    const auto store = [&](int owner, uint32_t line, Payload payload) {
      const uint32_t offset = owner * slice + line * 8;
      if (whole) return Block::Store(args.output + at + offset, payload);
      StorePiece<Block, Unit>(args.output + at + offset, bytes - Min(offset, bytes), args.aligned(),
                              payload);
    };

    block.ForEach(slice / 8, [&](uint32_t line) {
      if (!whole) {
        SYMM_NO_UNROLL
        for (int peer = 0; peer < inbox.peers(); ++peer) {
          inbox.Send(peer, 0, line, load(inbox.RankOf(peer), line, false));
        }
        return;
      }
      inbox.ForEachBatch([&](int peer, int count) {
        Payload parts[kBatch] = {};
        Unrolled<kBatch>(count,
                         [&](int i) { parts[i] = load(inbox.RankOf(peer + i), line, true); });
        Unrolled<kBatch>(count, [&](int i) { inbox.Send(peer + i, 0, line, parts[i]); });
      });
    });
    if (at == first) exchange.CheckHeaders();
    block.ForEach(slice / 8, [&](uint32_t line) {
      const Payload sum =
          inbox.ReceiveAndReduce(Op(args.arithmetic), 0, line, load(args.rank, line, false));
      inbox.SendToAll(1, line, sum);
      if (!exchange.failed()) Block::AdmitSuccessor();
      store(args.rank, line, sum);
    });
    block.ForEach(slice / 8, [&](uint32_t line) {
      inbox.Receive(1, line, [&](int peer, Payload sum) { store(inbox.RankOf(peer), line, sum); });
    });
    if (!inbox.EndRounds(2)) break;
  }
  exchange.Finish();
}

}  // namespace symm::kernels

// All-gather, all-to-all, broadcast, gather and scatter (PushMove), and reduce-scatter and reduce
// (PushReduce), in one one-way trip: for small messages in any memory.
//
// Each rank pushes its parts as flagged lines into their ranks' inboxes, then takes what arrives in
// its own. A pair with nothing to say exchanges one empty line a round, as inbox.h requires; that
// is also what keeps a root from running ahead of its receivers.
#pragma once

#include "kernels/collectives/inbox.h"
#include "kernels/collectives/ranges.h"
#include "kernels/collectives/routes.h"

namespace symm::kernels {

// One round for each of the block's chunks. A thread takes the same line of every part.
// take(inbox, at, bytes, line) handles what arrives.
template <typename Unit, int kRanks, typename Block, typename Take>
SYMM_INLINE void PushParts(const Block& block, const CallArguments& args, Take take) {
  constexpr int kBatch = Inbox<Block, kRanks>::kBatch;
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  Inbox<Block, kRanks> inbox(exchange);
  exchange.SendHeaders();
  const Routes& routes = args.routes;
  const bool rooted = routes.sender != kEveryRank || routes.receiver != kEveryRank;

  const uint64_t start = block.index() * args.slice_bytes;
  SYMM_NO_UNROLL
  for (uint64_t at = start; at < args.bytes; at += block.count() * args.slice_bytes) {
    const auto bytes = static_cast<uint32_t>(Min(args.slice_bytes, args.bytes - at));
    const uint32_t lines = (bytes + 7) / 8;
    block.ForEach(Sends(args, args.rank) ? lines : 0, [&](uint32_t line) {
      const uint32_t valid = bytes - line * 8;
      const auto from = [&](int peer) {
        return args.input + at + line * 8 + inbox.RankOf(peer) * routes.send_stride;
      };
      if (routes.receiver == kEveryRank && args.aligned() && valid >= 8) {
        inbox.ForEachBatch([&](int first, int count) {
          Payload parts[kBatch] = {};
          Unrolled<kBatch>(
              count, [&](int i) { parts[i] = Block::template Load<Payload>(from(first + i)); });
          Unrolled<kBatch>(count, [&](int i) { inbox.Send(first + i, 0, line, parts[i]); });
        });
        return;
      }
      const Span peers = Receivers(args).Without(args.rank);
      SYMM_NO_UNROLL
      for (int peer = peers.first; peer < peers.first + peers.count; ++peer) {
        inbox.Send(peer, 0, line,
                   LoadPiece<Block, Unit, Payload>(from(peer), valid, args.aligned()));
      }
    });
    block.ForEachSpare(rooted ? inbox.peers() : 0, [&](int peer) {
      if (!Targets(args).Contains(inbox.RankOf(peer))) inbox.Send(peer, 0, 0, Payload{});
    });

    if (at == start) exchange.CheckHeaders();
    block.ForEach(Receives(args, args.rank) ? lines : 0,
                  [&](uint32_t line) { take(inbox, at, bytes, line); });
    block.ForEachSpare(rooted ? inbox.peers() : 0, [&](int peer) {
      if (!Origins(args).Contains(inbox.RankOf(peer))) inbox.ReceiveFrom(peer, 0, 0);
    });
    if (!inbox.EndRounds(1)) break;
    Block::AdmitSuccessor();
  }
  exchange.Finish();
}

// This rank's own part of a line.
template <typename Block, typename Unit>
SYMM_INLINE Payload LoadOwn(const CallArguments& args, uint64_t offset, uint32_t valid) {
  return LoadPiece<Block, Unit, Payload>(args.input + PartFor(args, args.rank).offset + offset,
                                         valid, args.aligned());
}

// Like a reducing routine, it has kernels for common group sizes.
template <typename /*Op*/, int kRanks, typename Block>
SYMM_INLINE void PushMove(const Block& block, const CallArguments& args) {
  PushParts<uint8_t, kRanks>(
      block, args, [&](auto& inbox, uint64_t at, uint32_t bytes, uint32_t line) {
        const uint64_t offset = at + line * 8;
        const uint32_t valid = bytes - line * 8;
        const auto to = [&](int rank) {
          return args.output + offset + PartFrom(args, rank).offset;
        };
        if (args.routes.sender == kEveryRank && args.aligned() && valid >= 8) {
          const Payload own = LoadOwn<Block, uint8_t>(args, offset, 8);
          inbox.Receive(
              0, line, [&](int peer, Payload part) { Block::Store(to(inbox.RankOf(peer)), part); });
          Block::Store(to(args.rank), own);
          return;
        }
        const Span ranks = Senders(args);
        SYMM_NO_UNROLL
        for (int rank = ranks.first; rank < ranks.first + ranks.count; ++rank) {
          const Payload part = rank == args.rank
                                   ? LoadOwn<Block, uint8_t>(args, offset, valid)
                                   : inbox.ReceiveFrom(rank - (rank > args.rank ? 1 : 0), 0, line);
          StorePiece<Block, uint8_t>(to(rank), valid, args.aligned(), part);
        }
      });
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushReduce(const Block& block, const CallArguments& args) {
  using Unit = Op::Unit;
  PushParts<Unit, kRanks>(
      block, args, [&](auto& inbox, uint64_t at, uint32_t bytes, uint32_t line) {
        const uint64_t offset = at + line * 8;
        const uint32_t valid = bytes - line * 8;
        const Payload result = inbox.ReceiveAndReduce(Op(args.arithmetic), 0, line,
                                                      LoadOwn<Block, Unit>(args, offset, valid));
        StorePiece<Block, Unit>(args.output + offset, valid, args.aligned(), result);
      });
}

}  // namespace symm::kernels

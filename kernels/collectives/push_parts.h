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

// How many lines a thread has in flight to or from one peer.
inline constexpr int kLinesAtOnce = 4;

// One round for each of the block's chunks. own(at, bytes) runs while the lines travel, and
// take(inbox, at, bytes) handles what arrives.
template <typename Unit, int kRanks, typename Block, typename Own, typename Take>
SYMM_INLINE void PushParts(const Block& block, const CallArguments& args, Own own, Take take) {
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  Inbox<Block, kRanks> inbox(exchange);
  exchange.SendHeaders();
  const auto for_each_but = [&](Span peers, auto f) {
    block.ForEachSpare(peers.count == inbox.peers() ? 0 : inbox.peers(), [&](int peer) {
      if (!peers.Contains(peer)) f(peer);
    });
  };

  const uint64_t start = block.index() * args.slice_bytes;
  SYMM_NO_UNROLL
  for (uint64_t at = start; at < args.bytes; at += block.count() * args.slice_bytes) {
    const auto bytes = static_cast<uint32_t>(Min(args.slice_bytes, args.bytes - at));
    const uint32_t whole = args.aligned() ? bytes / 8 : 0;
    const Span targets = Targets(args).Without(args.rank);
    block.ForEachRow(targets.count, [&](int row, uint32_t first, uint32_t stride) {
      const int peer = targets.first + row;
      const std::byte* from = args.input + PartFor(args, inbox.RankOf(peer)).offset + at;
      InBatches<kLinesAtOnce>(first, stride, whole, [&](uint32_t line, int count) {
        Payload payloads[kLinesAtOnce] = {};
        Unrolled<kLinesAtOnce>(count, [&](int i) {
          payloads[i] = Block::template Load<Payload>(from + (line + stride * i) * 8);
        });
        inbox.SendTo(peer, line, stride, count, payloads);
      });
      InBatches<1>(whole + first, stride, (bytes + 7) / 8, [&](uint32_t line, int) {
        inbox.Send(peer, 0, line,
                   LoadPiece<Block, Unit, Payload>(from + line * 8, bytes - line * 8, false));
      });
    });
    for_each_but(targets, [&](int peer) { inbox.Send(peer, 0, 0, {}); });
    own(at, bytes);
    if (at == start) exchange.CheckHeaders();
    take(inbox, at, bytes);
    for_each_but(Origins(args).Without(args.rank), [&](int peer) {
      inbox.template ReceiveFrom<1>(peer, 0, 0, 1, [](int, Payload) {});
    });
    if (!inbox.EndRounds(1)) break;
    Block::AdmitSuccessor();
  }
  exchange.Finish();
}

template <typename Block>
SYMM_INLINE void PushMove(const Block& block, const CallArguments& args) {
  const auto own = [&](uint64_t at, uint32_t bytes) {
    if (!Targets(args).Contains(args.rank)) return;
    const std::byte* from = args.input + PartFor(args, args.rank).offset + at;
    std::byte* to = args.output + PartFrom(args, args.rank).offset + at;
    const uint32_t whole = args.aligned() ? bytes / 16 * 16 : 0;
    if (from == to) return;
    block.ForEachSpare(whole / 16, [&](uint32_t i) {
      Block::Store(to + i * 16, Block::template Load<Vector>(from + i * 16));
    });
    block.ForEach(bytes - whole, [&](uint32_t i) {
      Block::Store(to + whole + i, Block::template Load<uint8_t>(from + whole + i));
    });
  };
  const auto take = [&](auto& inbox, uint64_t at, uint32_t bytes) {
    const uint32_t whole = args.aligned() ? bytes / 8 : 0;
    const Span origins = Origins(args).Without(args.rank);
    block.ForEachRow(origins.count, [&](int row, uint32_t first, uint32_t stride) {
      const int peer = origins.first + row;
      std::byte* to = args.output + PartFrom(args, inbox.RankOf(peer)).offset + at;
      InBatches<kLinesAtOnce>(first, stride, whole, [&](uint32_t line, int count) {
        inbox.template ReceiveFrom<kLinesAtOnce>(
            peer, line, stride, count,
            [&](int i, Payload payload) { Block::Store(to + (line + stride * i) * 8, payload); });
      });
      InBatches<1>(whole + first, stride, (bytes + 7) / 8, [&](uint32_t line, int) {
        inbox.template ReceiveFrom<1>(peer, line, 0, 1, [&](int, Payload payload) {
          StorePiece<Block, uint8_t>(to + line * 8, bytes - line * 8, false, payload);
        });
      });
    });
  };
  PushParts<uint8_t, 0>(block, args, own, take);
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushReduce(const Block& block, const CallArguments& args) {
  using Unit = Op::Unit;
  const auto take = [&](auto& inbox, uint64_t at, uint32_t bytes) {
    block.ForEach(Receives(args, args.rank) ? (bytes + 7) / 8 : 0, [&](uint32_t line) {
      const uint32_t offset = line * 8;
      const std::byte* part = args.input + PartFor(args, args.rank).offset;
      const auto own =
          LoadPiece<Block, Unit, Payload>(part + at + offset, bytes - offset, args.aligned());
      StorePiece<Block, Unit>(args.output + at + offset, bytes - offset, args.aligned(),
                              inbox.ReceiveAndReduce(Op(args.arithmetic), 0, line, own));
    });
  };
  PushParts<Unit, kRanks>(block, args, [](uint64_t, uint32_t) {}, take);
}

}  // namespace symm::kernels

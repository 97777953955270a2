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

// The lines of one round to or from some ranks, numbered so that a warp takes one tile.
template <typename Inbox>
class Traffic {
 public:
  static constexpr int kDepth = 4;

  SYMM_INLINE Traffic(const Inbox& inbox, int own_rank, Span ranks, uint32_t lines)
      : peers_{ranks.first - (ranks.first > own_rank ? 1 : 0),
               ranks.count - (ranks.Contains(own_rank) ? 1 : 0)},
        silent_(peers_.count == inbox.peers() ? 0 : inbox.peers()),
        lines_(lines) {}

  // Calls f(count, spot) for each batch. A last tile that is short has lines past the end.
  template <typename Block, typename F>
  SYMM_INLINE void ForEachBatch(const Block& block, F f) const {
    const uint32_t items = (lines_ + kTileLines - 1) / kTileLines * kTileLines * peers_.count;
    block.template ForEachBatch<kDepth>(items, [&](uint64_t index, uint32_t stride) {
      const auto first = static_cast<uint32_t>(index);
      f(static_cast<int>(Min<uint32_t>((items - first + stride - 1) / stride, kDepth)),
        [=, this](int i) {
          const uint32_t tile = (first + stride * i) / kTileLines;
          const uint32_t line =
              tile / peers_.count * kTileLines + (first + stride * i) % kTileLines;
          return typename Inbox::Spot{peers_.first + static_cast<int>(tile % peers_.count), line};
        });
    });
  }

  SYMM_INLINE bool Has(uint32_t line) const { return line < lines_; }
  SYMM_INLINE uint32_t Nearest(uint32_t line) const { return Min(line, lines_ - 1); }

  template <typename Block, typename F>
  SYMM_INLINE void ForEachSilentPeer(const Block& block, F f) const {
    block.ForEachSpare(silent_, [&](int peer) {
      if (!peers_.Contains(peer)) f(peer);
    });
  }

 private:
  Span peers_;
  uint32_t silent_;  // How many peers must be asked whether they are.
  uint32_t lines_;
};

// One round for each of the block's chunks. take(inbox, arriving, at, bytes) handles what arrives.
template <typename Unit, int kRanks, typename Block, typename Own, typename Take>
SYMM_INLINE void PushParts(const Block& block, const CallArguments& args, Own own, Take take) {
  using Box = Inbox<Block, kRanks>;
  constexpr int kDepth = Traffic<Box>::kDepth;
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  Box inbox(exchange);
  exchange.SendHeaders();

  const uint64_t first = block.index() * args.slice_bytes;
  SYMM_NO_UNROLL
  for (uint64_t at = first; at < args.bytes; at += block.count() * args.slice_bytes) {
    const auto bytes = static_cast<uint32_t>(Min(args.slice_bytes, args.bytes - at));
    const Traffic<Box> leaving(inbox, args.rank, Targets(args), (bytes + 7) / 8);
    const Traffic<Box> arriving(inbox, args.rank, Origins(args), (bytes + 7) / 8);

    leaving.ForEachBatch(block, [&](int count, auto spot) {
      Payload payloads[kDepth] = {};
      Unrolled<kDepth>(count, [&](int i) {
        const uint32_t offset = leaving.Nearest(spot(i).line) * 8;
        const std::byte* part = args.input + PartFor(args, inbox.RankOf(spot(i).peer)).offset;
        payloads[i] =
            LoadPiece<Block, Unit, Payload>(part + at + offset, bytes - offset, args.aligned());
      });
      Unrolled<kDepth>(count, [&](int i) {
        if (leaving.Has(spot(i).line)) inbox.Send(spot(i).peer, 0, spot(i).line, payloads[i]);
      });
    });
    leaving.ForEachSilentPeer(block, [&](int peer) { inbox.Send(peer, 0, 0, {}); });
    own(at, bytes);
    if (at == first) exchange.CheckHeaders();
    take(inbox, arriving, at, bytes);
    arriving.ForEachSilentPeer(block, [&](int peer) {
      inbox.template ReceiveEach<1>(
          1, [=](int) { return typename Box::Spot{peer, 0}; }, [](int, Payload) {});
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
    block.ForEachSpare(from == to ? 0 : (bytes + 15) / 16, [&](uint32_t i) {
      StorePiece<Block, uint8_t>(
          to + i * 16, bytes - i * 16, args.aligned(),
          LoadPiece<Block, uint8_t, Vector>(from + i * 16, bytes - i * 16, args.aligned()));
    });
  };
  const auto take = [&]<typename Box>(Box& inbox, const Traffic<Box>& arriving, uint64_t at,
                                      uint32_t bytes) {
    arriving.ForEachBatch(block, [&](int count, auto spot) {
      inbox.template ReceiveEach<Traffic<Box>::kDepth>(
          count,
          [&](int i) { return typename Box::Spot{spot(i).peer, arriving.Nearest(spot(i).line)}; },
          [&](int i, Payload payload) {
            if (!arriving.Has(spot(i).line)) return;
            const uint32_t offset = spot(i).line * 8;
            std::byte* part = args.output + PartFrom(args, inbox.RankOf(spot(i).peer)).offset;
            StorePiece<Block, uint8_t>(part + at + offset, bytes - offset, args.aligned(), payload);
          });
    });
  };
  PushParts<uint8_t, 0>(block, args, own, take);
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushReduce(const Block& block, const CallArguments& args) {
  using Unit = Op::Unit;
  const auto take = [&](auto& inbox, const auto& /*arriving*/, uint64_t at, uint32_t bytes) {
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

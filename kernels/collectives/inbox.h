// Sending data and flag together. A line is two 64-bit words, each of 32 bits of data and a 32-bit
// flag, so a word that shows the flag vouches for its own data and no fence is needed.
//
// A block counts its rounds. In one round it sends at least one line to each
// peer's block; the round's number is the flag, and its parity picks the slots. A block sends round
// r + 2 only after receiving round r + 1, which each peer sent after reading round r: so a slot is
// never overwritten unread.
//
// The peers' slots are interleaved in tiles of 32 lines, so that one address and constant offsets
// reach a line from each.
#pragma once

#include "kernels/collectives/exchange.h"
#include "kernels/collectives/reductions.h"

namespace symm::kernels {

using Payload = Words<2>;

inline constexpr uint32_t kTileLines = 32;

// A flag recurs after 2^31 rounds, and a line that only long messages use may lie that long.
inline constexpr uint64_t kRoundsBetweenClears = uint64_t{1} << 30;

SYMM_INLINE uint32_t FlagOfRound(uint64_t ended, uint32_t round) {
  return (static_cast<uint32_t>(ended) + round) | 0x8000'0000U;
}

// Zero if the line has that flag.
SYMM_INLINE uint32_t StalenessOf(const Line& line, uint32_t flag) {
  return (static_cast<uint32_t>(line.first >> 32) ^ flag) |
         (static_cast<uint32_t>(line.second >> 32) ^ flag);
}

// `slots` is twice the block, plus the round's parity.
SYMM_INLINE Line* InboxLine(const CallArguments& args, void* scratch, uint32_t slots, int peers,
                            int peer, uint32_t line) {
  const uint32_t tile = slots * (args.layout.inbox_slot_bytes / 512) + line / kTileLines;
  const uint32_t index = (tile * peers + peer) * kTileLines + line % kTileLines;
  return reinterpret_cast<Line*>(static_cast<std::byte*>(scratch) + ScratchLayout::kInboxOffset) +
         index;
}

template <typename Block, int kRanks>
class Inbox {
 public:
  // How many peers a thread has loads in flight for.
  static constexpr int kBatch = kRanks != 0 ? kRanks - 1 : 4;

  SYMM_INLINE explicit Inbox(Exchange<Block, kRanks, Header::kAlone>& exchange)
      : exchange_(exchange), args_(exchange.args()) {}

  // The other ranks are numbered from 0 to peers() - 1, in order.
  SYMM_INLINE int peers() const { return exchange_.size() - 1; }
  SYMM_INLINE int RankOf(int peer) const { return peer < args_.rank ? peer : peer + 1; }

  // Calls f(first, count) for each batch of peers.
  template <typename F>
  SYMM_INLINE void ForEachBatch(F f) const {
    if constexpr (kRanks != 0) {
      f(0, kBatch);
    } else {
      SYMM_NO_UNROLL
      for (int first = 0; first < peers(); first += kBatch) f(first, Min(kBatch, peers() - first));
    }
  }

  // `round` is 0 or 1, counted from the last EndRounds.
  SYMM_INLINE void Send(int peer, uint32_t round, uint32_t line, Payload payload) const {
    Line* to = Outbox(peer, round, line);
    if (!exchange_.failed()) Block::StoreLine(to, LineOf(round, payload));
  }

  SYMM_INLINE void SendToAll(uint32_t round, uint32_t line, Payload payload) const {
    ForEachBatch([&](int first, int count) {
      Unrolled<kBatch>(count, [&](int i) { Send(first + i, round, line, payload); });
    });
  }

  // Calls take(peer, payload) for each peer in order. The payloads mean nothing after a failure.
  template <typename Take>
  SYMM_INLINE void Receive(uint32_t round, uint32_t line, Take take) {
    ForEachBatch([&](int first, int count) {
      Line lines[kBatch] = {};
      Poll(first, count, round, line, lines);
      Unrolled<kBatch>(count, [&](int i) { take(first + i, PayloadOf(lines[i])); });
    });
  }

  SYMM_INLINE Payload ReceiveFrom(int peer, uint32_t round, uint32_t line) {
    Line lines[1] = {};
    Poll(peer, 1, round, line, lines);
    return PayloadOf(lines[0]);
  }

  // Combines the peers' payloads and `own` in rank order.
  template <typename Op>
  SYMM_INLINE Payload ReceiveAndReduce(const Op& op, uint32_t round, uint32_t line, Payload own) {
    Accumulator<Op, 2> sum;
    Payload held = own;  // From our own turn on, each peer's waits one turn.
    Receive(round, line, [&](int peer, Payload payload) {
      sum.Fold(op, peer, peer < args_.rank ? payload : held);
      if (peer >= args_.rank) held = payload;
    });
    sum.Fold(op, peers(), held);
    return sum.Result(op);
  }

  // Waits for the block's threads, then moves on by `rounds`. False if the group has failed.
  SYMM_INLINE bool EndRounds(uint32_t rounds) {
    if (!exchange_.Sync()) return false;
    exchange_.CountRounds(rounds);
    return exchange_.rounds() % kRoundsBetweenClears >= rounds || Clear();
  }

 private:
  SYMM_INLINE static Payload PayloadOf(const Line& line) {
    return {{static_cast<uint32_t>(line.first), static_cast<uint32_t>(line.second)}};
  }

  SYMM_INLINE void AwaitWord(int peer, uint32_t round, const Line* line, int word) {
    exchange_.GoOnWaiting({word == 0 ? &line->first : &line->second, uint64_t{Flag(round)} << 32,
                           0xffff'ffff, RankOf(peer)});
  }

  SYMM_INLINE Line LineOf(uint32_t round, Payload payload) const {
    const uint64_t flag = uint64_t{Flag(round)} << 32;
    return {flag | payload.at[0], flag | payload.at[1]};
  }

  SYMM_INLINE Line* Outbox(int peer, uint32_t round, uint32_t line) const {
    const bool below = peer < args_.rank;
    std::byte* scratch = below ? args_.ScratchOf(peer) : args_.ScratchOf(peer + 1);
    return At(scratch, below ? args_.rank - 1 : args_.rank, round, line);
  }

  SYMM_INLINE uint32_t Flag(uint32_t round) const { return FlagOfRound(exchange_.rounds(), round); }

  SYMM_INLINE Line* At(void* scratch, int peer, uint32_t round, uint32_t line) const {
    return InboxLine(args_, scratch, exchange_.block().index() * 2 + Flag(round) % 2, peers(), peer,
                     line);
  }

  template <int kMost>
  SYMM_INLINE void Poll(int first, int count, uint32_t round, uint32_t number,
                        Line (&lines)[kMost]) {
    const Line* from = At(args_.control, first, round, number);
    SYMM_NO_UNROLL
    for (uint32_t polls = 0;; ++polls) {
      uint32_t any_stale = 0;
      // Writing all of them keeps them from being live, and spilt, across the slow path.
      Unrolled<kMost>(kMost, [&](int i) {
        lines[i] = i < count ? Block::LoadLine(from + i * kTileLines) : Line{};
      });
      Unrolled<kMost>(count, [&](int i) { any_stale |= StalenessOf(lines[i], Flag(round)); });
      if (any_stale == 0 || exchange_.failed()) return;
      if (polls < Block::kEagerPolls) continue;
      SYMM_NO_UNROLL
      for (int word = 0; word < 2 * count && !exchange_.failed(); ++word) {
        AwaitWord(first + word / 2, round, from + word / 2 * kTileLines, word % 2);
      }
    }
  }

  // The peers' blocks get here in the same round, having sent all that they will until the barrier.
  SYMM_INLINE bool Clear() {
    Line* lines = At(args_.control, 0, exchange_.rounds() % 2, 0);
    if (!exchange_.Barrier()) return false;
    exchange_.block().ForEach(2 * peers() * (args_.layout.inbox_slot_bytes / 16),
                              [&](uint32_t i) { Block::StoreLine(lines + i, Line{}); });
    return exchange_.Barrier();
  }

  Exchange<Block, kRanks, Header::kAlone>& exchange_;
  const CallArguments& args_;
};

}  // namespace symm::kernels

// The inbox of inbox.h, for a short kernel whose threads each hold a few vectors.
//
// Such a kernel is bound by the instructions between its first load and its last store. So a thread
// works out its addresses while earlier work on the stream still runs, and a wait's slow path is
// out of line. A vector travels as two lines, in adjoining tiles.
#pragma once

#include "kernels/collectives/inbox.h"

namespace symm::kernels {

// Every address here is that of an even round or call. Finding one reads at most the table of
// scratches, which never changes.
template <typename Block, int kRanks>
class InboxAddresses {
 public:
  SYMM_INLINE InboxAddresses(const Block& block, const CallArguments& args)
      : block_(block), args_(args) {}

  // A vector's lines to and from one peer.
  struct Port {
    Line* to;
    const Line* from;
  };
  // To and from them all. Each peer's lines arrive a tile after those of the one before.
  struct Fan {
    Line* to[kRanks != 0 ? kRanks - 1 : 1];
    const Line* from;
    uint32_t index;
  };
  // A word of the header, which one thread of block 0 sends, and then awaits along with its lines.
  struct Word {
    uint64_t* to;
    const uint64_t* from;  // Null in the other threads.
    uint64_t value;
  };

  SYMM_INLINE int peers() const { return (kRanks != 0 ? kRanks : args_.size) - 1; }

  SYMM_INLINE Line* To(int peer, uint32_t index) const {
    const bool below = peer < args_.rank;
    return At(args_.ScratchOf(below ? peer : peer + 1), below ? args_.rank - 1 : args_.rank, index);
  }

  SYMM_INLINE Port PortOf(int peer, uint32_t index) const {
    return {Block::Settled(To(peer, index)), Block::Settled(At(args_.control, peer, index))};
  }

  SYMM_INLINE Fan FanOf(uint32_t index) const {
    Fan fan{{}, Block::Settled(At(args_.control, 0, index)), index};
    if constexpr (kRanks != 0) {
      Unrolled<kRanks - 1>(peers(),
                           [&](int peer) { fan.to[peer] = Block::Settled(To(peer, index)); });
    }
    return fan;
  }

  // For the thread that Exchange gives that word. A group of any size may have too many for this.
  SYMM_INLINE Word WordOf(uint32_t spare) const {
    const auto rank = static_cast<int>(spare / abi::Fingerprint::kWords);
    const uint32_t word = spare % abi::Fingerprint::kWords;
    Word found{};
    if (block_.index() == 0 && rank < kRanks && rank != args_.rank) {
      found = {
          &reinterpret_cast<Control*>(args_.ScratchOf(rank))->headers[0][args_.rank].words[word],
          &args_.control->headers[0][rank].words[word], args_.fingerprint.words[word]};
    }
    return {Block::Settled(found.to), Block::Settled(found.from), Block::Settled(found.value)};
  }

  // How much further on an odd round's lines are.
  SYMM_INLINE uint32_t OddLines() const {
    return args_.layout.inbox_slot_bytes / 512 * peers() * kTileLines;
  }

 private:
  SYMM_INLINE Line* At(void* scratch, int peer, uint32_t index) const {
    return InboxLine(args_, scratch, block_.index() * 2, peers(), peer,
                     index + index / kTileLines * kTileLines);
  }

  const Block block_;
  const CallArguments& args_;
};

// One round of a call.
template <typename Block, int kRanks>
class VectorRound {
 public:
  using Call = Exchange<Block, kRanks, Header::kAlone>;
  using Book = InboxAddresses<Block, kRanks>;

  SYMM_INLINE VectorRound(Call& exchange, uint32_t round)
      : exchange_(exchange),
        book_(exchange.block(), exchange.args()),
        flag_(FlagOfRound(exchange.rounds(), round)),
        shift_(flag_ % 2 * book_.OddLines()) {}

  SYMM_INLINE void Send(const Book::Word& word) const {
    if (word.from != nullptr && !exchange_.failed())
      Block::StoreRelaxed(word.to + HeaderShift(), Flagged(word));
  }

  SYMM_INLINE void Send(Line* to, const Vector& vector) const {
    if (exchange_.failed()) return;
    const uint64_t flag = uint64_t{flag_} << 32;
    Block::StoreLine(to + shift_, {flag | vector.at[0], flag | vector.at[1]});
    Block::StoreLine(to + shift_ + Half(), {flag | vector.at[2], flag | vector.at[3]});
  }

  SYMM_INLINE void Send(const Book::Fan& fan, const Vector& vector) const {
    if constexpr (kRanks != 0) {
      Unrolled<kRanks - 1>(kRanks - 1, [&](int peer) { Send(fan.to[peer], vector); });
    } else {
      SYMM_NO_UNROLL
      for (int peer = 0; peer < book_.peers(); ++peer) Send(book_.To(peer, fan.index), vector);
    }
  }

  // each(f) calls f(from, slot) for the vectors to await, with slots below kSlots. Their loads are
  // all in flight at once. Then take(slot, vector) gets them; after a failure they mean nothing.
  template <int kSlots, typename Each, typename Take>
  SYMM_INLINE void Receive(const Book::Word& word, Each each, Take take) {
    SYMM_NO_UNROLL
    for (uint32_t polls = 0;; ++polls) {
      Line lines[kSlots][2] = {};
      each([&](const Line* from, int slot) {
        lines[slot][0] = Block::LoadLine(from + shift_);
        lines[slot][1] = Block::LoadLine(from + shift_ + Half());
      });
      const uint64_t header =
          word.from != nullptr ? Block::LoadRelaxed(word.from + HeaderShift()) : Flagged(word);
      uint32_t stale = 0;
      each([&](const Line*, int slot) { stale |= Staleness(lines[slot]); });
      if ((stale == 0 && header == Flagged(word)) || exchange_.failed()) {
        return each([&](const Line*, int slot) {
          const auto data = [](uint64_t flagged) { return static_cast<uint32_t>(flagged); };
          const auto& [low, high] = lines[slot];
          take(slot,
               Vector{{data(low.first), data(low.second), data(high.first), data(high.second)}});
        });
      }
      if (polls < Block::kEagerPolls) [[likely]]
        continue;
      const Line* late = nullptr;
      each([&](const Line* from, int slot) {
        if (Staleness(lines[slot]) != 0) late = from + shift_;
      });
      exchange_.Aside([late, flag = flag_](Call& exchange) { return Await(exchange, late, flag); });
    }
  }

  // Combines the peers' vectors and `own` in rank order.
  template <typename Op>
  SYMM_INLINE Vector Reduce(const Book::Word& word, const Book::Fan& fan, const Vector& own) {
    if constexpr (kRanks == 2) {
      Vector other{};
      Receive<1>(
          word, [&](auto f) { f(fan.from, 0); }, [&](int, const Vector& got) { other = got; });
      return Op::Add(own, other);
    }
    constexpr int kBatch = Inbox<Block, kRanks>::kBatch;
    const CallArguments& args = exchange_.args();
    const Op op(args.arithmetic);
    Accumulator<Op, 4> sum;
    Vector held = own;  // From our own turn on, each peer's waits one turn.
    Inbox<Block, kRanks>(exchange_).ForEachBatch([&](int first, int count) {
      const auto each = [&](auto f) {
        Unrolled<kBatch>(count, [&](int i) { f(fan.from + (first + i) * kTileLines, i); });
      };
      Receive<kBatch>(word, each, [&](int i, const Vector& got) {
        sum.Fold(op, first + i, first + i < args.rank ? got : held);
        if (first + i >= args.rank) held = got;
      });
    });
    sum.Fold(op, book_.peers(), held);
    return sum.Result(op);
  }

 private:
  SYMM_INLINE uint32_t Half() const { return book_.peers() * kTileLines; }
  SYMM_INLINE uint32_t HeaderShift() const {
    return static_cast<uint32_t>(exchange_.sequence()) % 2 * abi::kMaxRanks *
           abi::Fingerprint::kWords;
  }
  SYMM_INLINE uint64_t Flagged(const Book::Word& word) const {
    return HeaderFlag(exchange_.sequence()) | word.value;
  }
  SYMM_INLINE uint32_t Staleness(const Line (&lines)[2]) const {
    return StalenessOf(lines[0], flag_) | StalenessOf(lines[1], flag_);
  }

  // The headers come first: if they disagree, the lines may never come. That check must fail on any
  // word that Receive would not take.
  SYMM_INLINE static uint32_t Await(Call& exchange, const Line* late, uint32_t flag) {
    exchange.CheckHeaders();
    const CallArguments& args = exchange.args();
    const int peers = exchange.size() - 1;
    SYMM_NO_UNROLL
    for (int word = 0; late != nullptr && word < 4 && !exchange.failed(); ++word) {
      const auto tile =
          static_cast<int>((late - InboxLine(args, args.control, 0, peers, 0, 0)) / kTileLines);
      const Line* line = late + word / 2 * peers * kTileLines;
      exchange.GoOnWaiting({word % 2 == 0 ? &line->first : &line->second, uint64_t{flag} << 32,
                            0xffff'ffff, tile % peers + (tile % peers < args.rank ? 0 : 1)});
    }
    return 0;
  }

  Call& exchange_;
  const Book book_;
  uint32_t flag_;
  uint32_t shift_;
};

}  // namespace symm::kernels

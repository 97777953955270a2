// Sending data and flag together, so that no fence is needed.
//
// A packet is a vector and one more byte, its mark. Bit 0 of the mark and of each 64-bit half of
// the vector shows the phase, and the mark has the two bits that this displaced. So each of the
// three atomic stores vouches for itself, any bits can be sent, and nothing has to be cleared.
//
// A block's inbox has channels, each one tile wide. In a round on a channel every rank sends every
// peer a whole tile, padded with zeros, and receives a whole one from each. The round's parity
// picks the place, and its next bit is the phase, which therefore flips with each use of a place. A
// block sends round r + 2 only after receiving round r + 1, which each peer sent after reading
// round r: so a packet is never overwritten unread.
#pragma once

#include "kernels/block/cells.h"
#include "kernels/protocol/exchange.h"
#include "kernels/protocol/routes.h"

namespace symm::kernels {

struct Packet {
  Vector data;
  uint32_t mark;
};

// Where one round's packets for one cell go: that of the first peer, and each next one's a tile
// further. The place after them is the rank's own.
struct Slot {
  uint32_t index;
  uint32_t phase;

  SYMM_INLINE Packet Pack(Vector data) const {
    const uint32_t low = (data.at[0] ^ phase) & 1;
    const uint32_t high = (data.at[2] ^ phase) & 1;
    data.at[0] ^= low;
    data.at[2] ^= high;
    return {data, phase | low << 1 | high << 2};
  }
  SYMM_INLINE static Vector Unpack(Packet packet) {
    packet.data.at[0] ^= packet.mark >> 1 & 1;
    packet.data.at[2] ^= packet.mark >> 2;
    return packet.data;
  }
  // Bit 0 is set if any of it has yet to arrive.
  SYMM_INLINE uint32_t Staleness(const Packet& packet) const {
    return (packet.data.at[0] ^ phase) | (packet.data.at[2] ^ phase) | (packet.mark ^ phase);
  }

  template <typename Block>
  SYMM_INLINE Packet Load(const CallArguments& args, int place) const {
    const auto* scratch = reinterpret_cast<const uint8_t*>(args.control);
    const auto* lines = reinterpret_cast<const Line*>(scratch + (kInboxOffset + index * 16));
    const uint8_t* marks = scratch + (args.layout.marks_offset + index);
    const uint32_t further = place * (kTileBytes / 16);
    return {__builtin_bit_cast(Vector, Block::LoadLine(lines + further)),
            Block::LoadByte(marks + further)};
  }
};

// Which place `sender` has in the inbox of `receiver`.
constexpr int PlaceOf(int sender, int receiver, int ranks) {
  if (sender == receiver) return ranks - 1;
  return sender < receiver ? sender : sender - 1;
}

// Where this rank's first packet goes in that of `receiver`.
constexpr InboxPlace PlaceAt(const CallArguments& args, int receiver, std::byte* scratch) {
  const uint32_t index = PlaceOf(args.rank, receiver, args.size) * (kTileBytes / 16);
  return {scratch + kInboxOffset + index * 16, scratch + args.layout.marks_offset + index};
}

template <typename Block>
SYMM_COLD bool AwaitPackets(const CallArguments& args, uint32_t progress, Slot slot, int first,
                            int count) {
  bool passed = true;
  SYMM_NO_UNROLL
  for (int peer = first; peer < first + count && passed; ++peer) {
    const auto arrived = [&] { return slot.Staleness(slot.Load<Block>(args, peer)) % 2 == 0; };
    passed = WaitSlowly<Block>(args, progress, peer < args.rank ? peer : peer + 1, arrived);
  }
  return passed;
}

// One round, on as many channels as `padded` has tiles.
template <typename Block, int kRanks>
class Round {
 public:
  // `later` is how many rounds come between the last End and this one.
  SYMM_INLINE Round(Exchange<Block, kRanks>& exchange, uint32_t padded, uint32_t later = 0)
      : exchange_(exchange), args_(exchange.args()), padded_(padded), later_(later) {}

  SYMM_INLINE PaddedCells Padding(uint32_t first, uint32_t stride, uint32_t bytes) const {
    return {{first, stride, bytes, args_.aligned()}, padded_};
  }

  // A packet to this rank itself may be read only after a Sync.
  SYMM_INLINE void SendToAll(uint32_t offset, const Vector& data, bool to_self = false) const {
    if (exchange_.failed()) return;
    const Slot slot = SlotOf(offset);
    const Packet packet = slot.Pack(data);
    UpTo<kRanks>(exchange_.size() - (to_self ? 0 : 1), [&](int i) { Send(i, slot, packet); });
  }

  // These two begin a call's work, and so resume it.
  SYMM_INLINE void SendToAll(const Chunk& part) const {
    exchange_.block().Together([&](uint32_t first, uint32_t stride) {
      SendInput<2>(first, stride, part,
                   [&](uint32_t offset, const Vector& data) { SendToAll(offset, data); });
    });
    exchange_.Resume();
  }

  template <typename PartFor>
  SYMM_INLINE void SendParts(PartFor part_for) const {
    ForEachRow(exchange_.block(), exchange_.peers(), [&](int i, uint32_t first, uint32_t stride) {
      SendInput<4>(first, stride, part_for(exchange_.Peer(i)),
                   [&](uint32_t offset, const Vector& data) {
                     const Slot slot = SlotOf(offset);
                     if (!exchange_.failed()) Send(i, slot, slot.Pack(data));
                   });
    });
    exchange_.Resume();
  }

  // A source: what one rank sends. It gives anything after a failure.
  struct From {
    static constexpr int kDepth = 4;
    using Loaded = Packet;
    const Round& round;
    int rank;

    template <typename Cell>
    SYMM_INLINE Packet Load(Cell cell) const {
      return round.SlotOf(cell.offset).template Load<Block>(round.args_, Place());
    }
    template <typename Cell>
    SYMM_INLINE Vector Get(Cell cell, const Packet& loaded) const {
      Packet packets[1] = {loaded};
      round.Await(round.SlotOf(cell.offset), Place(), 1, packets);
      return Slot::Unpack(packets[0]);
    }
    SYMM_INLINE int Place() const {
      return PlaceOf(rank, round.args_.rank, round.exchange_.size());
    }
  };

  // A source: the reduction of what the peers send, and of this rank's own part in memory.
  template <typename Op>
  struct Reduced {
    // Batches of peers. They are numbered in rank order, without this rank.
    static constexpr int kBatch = kRanks != 0 ? kRanks - 1 : 4;
    static constexpr int kDepth = kRanks == 2 ? 4 : 1;
    struct Loaded {
      Vector own;
      Packet packets[kRanks != 0 ? kBatch : 1];
    };
    const Round& round;
    const Op& op;
    const std::byte* own;

    template <typename Cell>
    SYMM_INLINE Loaded Load(Cell cell) const {
      Loaded loaded{cell.Read(own), {}};
      if constexpr (kRanks != 0 && Cell::kWhole)
        round.Load(round.SlotOf(cell.offset), 0, round.exchange_.size() - 1, loaded.packets);
      return loaded;
    }

    template <typename Cell>
    SYMM_INLINE Vector Get(Cell cell, Loaded& loaded) const {
      const Slot slot = round.SlotOf(cell.offset);
      const int peers = round.exchange_.size() - 1;
      const int rank = round.args_.rank;
      if constexpr (kRanks != 0 && Cell::kWhole) {
        round.Await(slot, 0, peers, loaded.packets);
        // Our own goes to its place in rank order, unless a plain sum has only two terms.
        constexpr bool kCommutes = kRanks == 2 && requires { typename Op::Values; };
        Vector parts[kRanks] = {};
        Merge(loaded.packets, loaded.own, kCommutes ? 1 : rank, parts);
        return op.Combine(peers + 1, parts);
      } else {
        constexpr int kMost = Cell::kWhole ? kBatch : 1;
        typename Op::Partial partial;
        SYMM_NO_UNROLL
        for (int first = 0; first <= peers;) {
          // A batch is our own part, or peers on one side of it.
          int count = 1;
          Vector parts[kMost] = {loaded.own};
          if (first != rank) {
            const int peer = first - (first > rank ? 1 : 0);
            count = Min(kMost, (first < rank ? rank : peers + 1) - first);
            Packet packets[kMost] = {};
            round.Load(slot, peer, count, packets);
            round.Await(slot, peer, count, packets);
            Unrolled<kMost>(kMost, [&](int i) { parts[i] = Slot::Unpack(packets[i]); });
          }
          op.Fold(partial, first, count, parts);
          first += count;
        }
        return op.End(partial);
      }
    }

   private:
    // Left to itself, the compiler would index the parts by `place`, and so keep them in memory.
    template <int kPeers>
    SYMM_INLINE static void Merge(const Packet (&packets)[kPeers], const Vector& ours, int place,
                                  Vector (&parts)[kPeers + 1]) {
      Unrolled<kPeers + 1>(kPeers + 1, [&](int i) {
        const Vector lower = Slot::Unpack(packets[Min(i, kPeers - 1)]);
        const Vector higher = Slot::Unpack(packets[Max(i - 1, 0)]);
        Unrolled<4>(4, [&](int word) {
          uint32_t chosen = i < kPeers && i < place ? lower.at[word] : ours.at[word];
          chosen = i > 0 && i > place ? higher.at[word] : chosen;
          parts[i].at[word] = Block::Settled(chosen);
        });
      });
    }
  };

  // Receives what each peer sends past its first used(rank) bytes, which nothing else will read.
  template <typename Used>
  SYMM_INLINE void SkipRest(Used used) const {
    ForEachRow(exchange_.block(), exchange_.peers(), [&](int i, uint32_t first, uint32_t stride) {
      const From from{*this, exchange_.Peer(i)};
      SYMM_NO_UNROLL
      for (uint32_t at = Padded<16>(used(from.rank)) + first * 16; at < padded_; at += stride * 16)
        from.Get(WholeCell<Block>{at}, from.Load(WholeCell<Block>{at}));
    });
  }

  // The block's count of rounds, with this one and those before it.
  SYMM_INLINE uint64_t Counted() const {
    constexpr uint64_t kOnes = 0x5555'5555'5555'5555;
    const uint64_t used = kOnes >> (64 - padded_ / kTileBytes * 2);
    const uint64_t rounds = exchange_.rounds();
    return rounds ^ (later_ == 0 ? used ^ (rounds & used) << 1 : used << 1);
  }

  // Counts them, and waits for the block's threads. False on a failure.
  SYMM_INLINE bool End() const {
    exchange_.SetRounds(Counted());
    return exchange_.Sync();
  }

 private:
  template <int kDepth, typename F>
  SYMM_INLINE void SendInput(uint32_t first, uint32_t stride, const Chunk& part, F send) const {
    ForEachCell<Block, Min(kDepth, Block::kMostDepth)>(
        Padding(first, stride, part.bytes),
        [&](auto cell) {
          exchange_.Resume();
          return cell.Read(args_.input + part.at);
        },
        [&](auto cell, const Vector& data) { send(cell.offset, data); });
  }

  SYMM_INLINE Slot SlotOf(uint32_t offset) const {
    const uint32_t channel = offset / kTileBytes;
    const uint32_t round = static_cast<uint32_t>(exchange_.rounds() >> channel * 2) + later_;
    const uint32_t place =
        (exchange_.block().index() * args_.layout.channels + channel) * 2 + round % 2;
    return {(place * exchange_.size() * kTileBytes + offset % kTileBytes) / 16, ~round >> 1 & 1};
  }

  // To Exchange::Peer(i), which for the last i is this rank.
  SYMM_INLINE void Send(int i, const Slot& slot, const Packet& packet) const {
    const InboxPlace place =
        kRanks != 0 ? args_.near_places[i]
                    : PlaceAt(args_, exchange_.Peer(i), args_.ScratchOf(exchange_.Peer(i)));
    Block::StoreLine(reinterpret_cast<Line*>(place.data + slot.index * 16),
                     __builtin_bit_cast(Line, packet.data));
    Block::StoreByte(reinterpret_cast<uint8_t*>(place.marks + slot.index), packet.mark);
  }

  template <int kMost>
  SYMM_INLINE void Load(const Slot& slot, int first, int count, Packet (&packets)[kMost]) const {
    // Writing all of them keeps them from being live, and spilt, across the slow path.
    Unrolled<kMost>(kMost, [&](int i) {
      packets[i] = i < count ? slot.Load<Block>(args_, first + i) : Packet{};
    });
  }

  // Loads them again until all have arrived.
  template <int kMost>
  SYMM_INLINE void Await(const Slot& slot, int first, int count, Packet (&packets)[kMost]) const {
    SYMM_NO_UNROLL
    for (uint32_t polls = 0;; ++polls) {
      uint32_t stale = 0;
      Unrolled<kMost>(count, [&](int i) { stale |= slot.Staleness(packets[i]); });
      // Unsettled, the test would be split into one for each word.
      if (Block::Settled(stale) % 2 == 0 || exchange_.failed()) return;
      exchange_.CatchUp();
      if (polls >= Block::kEagerPolls) [[unlikely]] {
        exchange_.Expect(Block::template CallAside<AwaitPackets<typename Block::Plain>>(
            args_, exchange_.progress(), slot, first, count));
      }
      Load(slot, first, count, packets);
    }
  }

  Exchange<Block, kRanks>& exchange_;
  const CallArguments& args_;
  const uint32_t padded_;
  const uint32_t later_;
};

}  // namespace symm::kernels

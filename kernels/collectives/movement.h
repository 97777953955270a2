// All-gather, all-to-all, broadcast, gather and scatter.
//
//   push      Each part goes to its rank's inbox. A pair with nothing to say sends zeros, as
//             inbox.h requires; that is also what keeps a root from running ahead of its receivers.
//   one-shot  Directly, each rank reads its parts from the peers' inputs, with no fence, or writes
//             them to the peers' outputs, with one. Otherwise they pass through staging, a barrier
//             a chunk: the sender's if all peers get the same part, and else the receiver's.
//   two-shot  For a broadcast. Each rank but the root owns a slice of each chunk, and passes it on,
//             so that the message leaves the root only once.
#pragma once

#include "kernels/block/copy.h"
#include "kernels/protocol/inbox.h"
#include "kernels/protocol/ways.h"

namespace symm::kernels {

template <typename Block, int kRanks, typename Ways>
class Mover {
 public:
  SYMM_INLINE Mover(const Block& block, const CallArguments& args, Directory& directory)
      : block_(block), args_(args), directory_(directory), exchange_(block, args) {}

  SYMM_INLINE void Run() {
    if (!args_.may_be_direct()) {
      exchange_.Greet();
    } else if (exchange_.Offer(directory_)) {
      if (args_.writes_peers) {
        ForEachChunk([&](const Chunk& chunk) { return Write(chunk), true; });
        return exchange_.template Close<Arrival::kPublishes>();
      }
      ForEachChunk([&](const Chunk& chunk) { return Read(chunk), true; });
      return exchange_.template Close<Arrival::kDoneReading>();
    } else if (exchange_.failed()) [[unlikely]] {
      return exchange_.Finish();
    }
    if (Ways::template Runs<abi::Algorithm::kPush>(args_, false)) {
      ForEachChunk([&](const Chunk& chunk) { return Push(chunk); });
    } else {
      ForEachChunk([&](const Chunk& chunk) { return Stage(chunk); });
    }
    exchange_.Finish();
  }

 private:
  // While f gives true.
  template <typename F>
  SYMM_INLINE void ForEachChunk(F f) const {
    const auto chunk_at = [&](uint32_t step) { return EvenChunk(block_, args_, step); };
    kernels::ForEachChunk<Block>(chunk_at(0), chunk_at,
                                 [&](const Chunk& chunk, bool) { return f(chunk); });
  }

  // Offsets in the sender's input and in the receiver's output.
  SYMM_INLINE uint64_t For(int receiver, const Chunk& chunk) const {
    return receiver * args_.routes.send_stride + chunk.at;
  }
  SYMM_INLINE uint64_t From(int sender, const Chunk& chunk) const {
    return sender * args_.routes.receive_stride + chunk.at;
  }
  // In a two-shot broadcast, the owner of slice i.
  SYMM_INLINE int Owner(int i) const {
    return Span{0, args_.size}.From(args_.routes.sender, i + 1);
  }

  SYMM_INLINE bool Push(const Chunk& chunk) {
    using Round = Round<Block, kRanks>;
    const uint32_t padded = Padded<kTileBytes>(chunk.bytes);
    const Round round(exchange_, padded);
    round.SendParts([&](int rank) {
      return Chunk{For(rank, chunk), Targets(args_).Contains(rank) ? chunk.bytes : 0};
    });
    exchange_.Begin();
    ForEachRow(block_, exchange_.ranks(), [&](int rank, uint32_t first, uint32_t stride) {
      const uint32_t bytes = Origins(args_).Contains(rank) ? chunk.bytes : 0;
      std::byte* const to = args_.output + From(rank, chunk);
      const auto write = [&](auto cell, const Vector& data) { cell.WriteOnce(to, data); };
      if (rank != args_.rank) {
        ForEachVector<Block>(round.Padding(first, stride, bytes), typename Round::From{round, rank},
                             write);
      } else if (const std::byte* own = args_.input + For(rank, chunk); own != to) {
        ForEachVector<Block>(Cells{first, stride, bytes, args_.aligned()}, InMemory<4>{own}, write);
      }
    });
    return round.End();
  }

  SYMM_INLINE void Read(const Chunk& chunk) const {
    const Span origins = Origins(args_);
    CopyEach(block_, origins.count, args_.alignment, [&](int i) {
      const int rank = origins.From(args_.rank, i);
      return Move{directory_.inputs[rank] + For(args_.rank, chunk),
                  args_.output + From(rank, chunk), chunk.bytes};
    });
  }

  SYMM_INLINE void Write(Chunk chunk) const {
    int sender = args_.rank;
    const std::byte* input = args_.input;
    if (Ways::template Runs<abi::Algorithm::kTwoShot>(args_, true)) {
      sender = args_.routes.sender;
      if (args_.rank == sender) return;
      input = directory_.inputs[sender];
      chunk = Sliced<Block>(chunk, args_.size - 1)[args_.rank - (args_.rank > sender ? 1 : 0)];
    }
    const Span to = Receivers(args_);
    const auto place = [&](int rank) { return directory_.outputs[rank] + From(sender, chunk); };
    if (args_.routes.send_stride != 0 || to.count == 1) {
      return CopyEach(block_, to.count, args_.alignment, [&](int i) {
        const int rank = to.From(args_.rank, i);
        return Move{input + For(rank, chunk), place(rank), chunk.bytes};
      });
    }
    // In place, the sender's output has it already.
    const int skipped = place(sender) == input + chunk.at ? 1 : 0;
    Spread(block_, input + chunk.at,
           RangesAt(to.count - skipped, [&](int i) { return place(to.From(sender, i + skipped)); }),
           chunk.bytes, args_.alignment);
  }

  SYMM_INLINE bool Stage(const Chunk& chunk) {
    exchange_.ResumeForStaging();
    const bool sliced = Ways::template Runs<abi::Algorithm::kTwoShot>(args_, false);
    const bool common = args_.routes.send_stride == 0;
    const Slices slices = Sliced<Block>(chunk, Max(args_.size - 1, 1));
    const auto place = [&](int sender, int receiver, uint32_t age) {
      return common ? exchange_.Staging(sender, age)
                    : exchange_.Staging(receiver, age) + sender * args_.slot_bytes;
    };

    int sends = Sends(args_, args_.rank) ? args_.size - 1 : 0;
    if (common && !sliced) sends = Min(sends, 1);
    CopyEach<Drop::kSource>(block_, sends, args_.alignment, [&](int i) {
      if (exchange_.failed()) return Move{};
      if (sliced)
        return Move{args_.input + slices[i].at, exchange_.Staging(Owner(i), 0), slices[i].bytes};
      const int rank = exchange_.Peer(i);
      return Move{args_.input + For(rank, chunk), place(args_.rank, rank, 0), chunk.bytes};
    });
    if (!exchange_.Barrier()) return false;

    const bool gathers = sliced && args_.rank != args_.routes.sender;
    const Span origins = gathers ? Span{0, args_.size - 1} : Origins(args_);
    CopyEach<Drop::kTarget>(block_, origins.count, args_.alignment, [&](int turn) {
      const int i = origins.From(args_.rank, turn);
      if (gathers)
        return Move{exchange_.Staging(Owner(i), 1), args_.output + slices[i].at, slices[i].bytes};
      return Move{i == args_.rank ? args_.input + For(i, chunk) : place(i, args_.rank, 1),
                  args_.output + From(i, chunk), chunk.bytes};
    });
    return true;
  }

  const Block block_;
  const CallArguments& args_;
  Directory& directory_;
  Exchange<Block, kRanks> exchange_;
};

template <int kRanks, typename Ways>
struct Movement {
  using Arguments = CallArguments;

  static bool Takes(const Arguments& args) {
    return Ways::Takes(args, kRanks) && args.arithmetic.reduction == abi::Reduction::kNone;
  }

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    SYMM_SHARED Directory directory;
    Mover<decltype(BlockFor<Ways>(block)), kRanks, Ways>(BlockFor<Ways>(block), args, directory)
        .Run();
  }
};

}  // namespace symm::kernels

// All-reduce, residual and RMSNorm of a few rows, with no fence.
//
// A block takes one segment of one row, and all-reduces it in one round as push.h would, or in two
// as push_two_shot.h would. Each warp holds `held` adjoining tiles of vectors; those past the
// segment's end travel as zeros. In two rounds, tile t belongs to rank t mod the group's size.
//
// A row's blocks then add up their sums of squares: as a cluster if they are one, and otherwise by
// posts. The next call starts only when all of them have ended, so no post is overwritten unread.
//
// The kernels for one group size take only aligned memory.
#pragma once

#include "kernels/collectives/norm.h"
#include "kernels/collectives/vector_inbox.h"

namespace symm::kernels {
namespace internal {

template <typename Exchange>
SYMM_INLINE uint32_t SumByPosts(Exchange& exchange, float squares, uint32_t segment,
                                uint32_t segments) {
  SYMM_SHARED float partials[kNormThreads / 32];
  const auto& block = exchange.block();
  Line* const post = exchange.args().control->squares + block.index();
  squares = block.template Sum<false>(squares, partials);
  if (segments > 1) {
    block.ForEach(1, [&](uint32_t) { exchange.Post(post, __builtin_bit_cast(uint32_t, squares)); });
    squares = 0;
    block.ForEachLane(segments, [&](uint32_t other) {
      squares += __builtin_bit_cast(float, exchange.AwaitPost(post - segment + other));
    });
    squares = block.SumInWarp(squares);
  }
  return __builtin_bit_cast(uint32_t, squares);
}

// A thread holds up to kMost vectors, and exactly that many if the group's size is known.
template <typename Op, int kRanks, int kRounds, int kMost, typename Block>
class SegmentNorm {
 public:
  SYMM_INLINE SegmentNorm(const Block& block, const NormArguments& args)
      : block_(block),
        args_(args),
        held_(kRanks != 0 ? kMost : static_cast<int>(args.held)),
        row_(block.index() * args.per_segment >> 16),
        segment_(block.index() - row_ * args.segments),
        column_(segment_ * static_cast<uint32_t>(args.slice_bytes)),
        bytes_(Min(static_cast<uint32_t>(args.slice_bytes), args.row_bytes - column_)),
        at_(Block::Settled(uint64_t{row_} * args.row_bytes + column_)) {}

  SYMM_INLINE void Run() {
    block_.ForEachThread(args_.threads,
                         [&](uint32_t thread, int slot) { Place(thread, threads_[slot]); });
    const std::byte* const input = Block::Settled(args_.input + at_);
    const std::byte* const residual =
        Block::Settled(args_.residual != nullptr ? args_.residual + at_ : nullptr);
    const std::byte* const weight = Block::Settled(args_.weight + column_);
    std::byte* const new_residual = Block::Settled(args_.new_residual + at_);
    bool clustered = false;
    if constexpr (Block::kHasClusters) {
      clustered = Block::Cluster::Exists();
      if (clustered) Block::Cluster::Open(args_.segments);
    }
    Block::AwaitPredecessor();

    Call exchange(block_, args_);
    // In a loop of its own, the input's load would be moved behind the wait for the counters.
    ForEachCell([&](Thread& my, int i, At cell) {
      my.values[i] = cell.Read(input);
      if (residual != nullptr) my.residuals[i] = cell.Read(residual);
      my.weights[i] = cell.Read(weight);
    });
    const Normer<Block, Op> normer(args_);
    if constexpr (kRanks == 0) exchange.SendHeaders();
    AllReduce(exchange);
    if constexpr (kRanks == 0) exchange.CheckHeaders();
    if (!exchange.failed()) Block::AdmitSuccessor();

    float squares = AddResiduals();
    if constexpr (Block::kHasClusters) {
      if (clustered) Block::Cluster::Add(squares, segment_, args_.segments);
    }
    ForEachCell([&](Thread& my, int i, At cell) { cell.Write(new_residual, my.values[i]); });
    if (!clustered) [[unlikely]] {
      squares = __builtin_bit_cast(float, exchange.Aside([squares, segment = segment_,
                                                          segments = args_.segments](Call& call) {
        return SumByPosts(call, squares, segment, segments);
      }));
    }
    Inbox<Block, kRanks>(exchange).EndRounds(kRounds);
    exchange.Finish();
    if constexpr (Block::kHasClusters) {
      if (clustered) squares = Block::Cluster::Total(args_.segments);
    }
    normer.WriteRow(squares, [&](auto write) {
      ForEachCell(
          [&](Thread& my, int i, At cell) { write(at_, cell, my.values[i], my.weights[i]); });
    });
  }

 private:
  using Round = VectorRound<Block, kRanks>;
  using Call = Round::Call;
  using Book = Round::Book;
  using At = Cell<Block, typename Op::Unit>;

  // How many of its vectors a thread may have to sum. They come first.
  static constexpr int kMostOwn = kRounds == 2 && kRanks >= kMost ? 1 : kMost;
  static constexpr int kAlwaysOwn = kRounds == 1 ? kMost : static_cast<int>(kRanks == kMost);

  struct Thread {
    uint32_t offsets[kMost];
    bool own[kMostOwn];
    Book::Fan fans[kMostOwn];
    Book::Port ports[kMost];
    Book::Word word;
    Vector values[kMost];
    Vector residuals[kMost];
    Vector weights[kMost];

    SYMM_INLINE bool Owns(int i) const {
      return i < kAlwaysOwn || (i < kMostOwn && own[i % kMostOwn]);
    }
  };

  // Swaps a warp's tiles so that the first is this rank's, if any is.
  SYMM_INLINE void Place(uint32_t thread, Thread& my) const {
    const Book book(block_, args_);
    const uint32_t ranks = kRanks != 0 ? kRanks : args_.size;
    const uint32_t first = thread / kTileLines * held_;
    const uint32_t to_own = (args_.rank + ranks - first % ranks) % ranks;
    const uint32_t swap = kRounds == 2 && to_own < static_cast<uint32_t>(held_) ? to_own : 0;
    my = {};
    my.word = book.WordOf(args_.threads - 1 - thread);
    Unrolled<kMost>(held_, [&](int i) {
      const uint32_t tile = first + (i ^ swap);
      const auto owner = static_cast<int>(kRounds == 2 ? tile % ranks : args_.rank);
      const uint32_t index =
          (kRounds == 2 ? tile / ranks : tile) * kTileLines + thread % kTileLines;
      my.offsets[i] = Block::Settled((tile * kTileLines + thread % kTileLines) * 16);
      if (i < kMostOwn) {
        my.own[i % kMostOwn] = owner == args_.rank;
        my.fans[i % kMostOwn] = book.FanOf(index);
      }
      if (!my.Owns(i)) my.ports[i] = book.PortOf(owner - (owner > args_.rank ? 1 : 0), index);
    });
  }

  template <typename F>
  SYMM_INLINE void ForEachThread(F f) {
    block_.ForEachThread(args_.threads, [&](uint32_t, int slot) { f(threads_[slot]); });
  }

  template <typename F>
  SYMM_INLINE void ForEachCell(F f) {
    ForEachThread([&](Thread& my) {
      Unrolled<kMost>(held_, [&](int i) {
        const uint32_t offset = my.offsets[i];
        if (offset >= bytes_) return;
        f(my, i, kRanks != 0 ? At{offset, 16, true} : At{offset, bytes_ - offset, args_.aligned()});
      });
    });
  }

  SYMM_INLINE void AllReduce(Call& exchange) {
    Round first(exchange, 0);
    Round second(exchange, 1);
    ForEachThread([&](Thread& my) {
      Unrolled<kMost>(held_, [&](int i) {
        if (kRounds == 1) first.Send(my.fans[i % kMostOwn], my.values[i]);
        if (!my.Owns(i)) first.Send(my.ports[i].to, my.values[i]);
      });
      first.Send(my.word);
    });
    ForEachThread([&](Thread& my) {
      Unrolled<kMostOwn>(held_, [&](int i) {
        if (!my.Owns(i)) return;
        my.values[i] = first.template Reduce<Op>(my.word, my.fans[i], my.values[i]);
        if (kRounds == 2) second.Send(my.fans[i], my.values[i]);
      });
    });
    if (kRounds == 1) return;
    ForEachThread([&](Thread& my) {
      if (kMost == 1 && my.Owns(0)) return;
      const auto each = [&](auto f) {
        Unrolled<kMost>(held_, [&](int i) {
          if (!my.Owns(i)) f(my.ports[i].from, i);
        });
      };
      second.template Receive<kMost>(my.word, each,
                                     [&](int i, const Vector& sum) { my.values[i] = sum; });
    });
  }

  // Gives the squares. Added in pairs, they have the same bits however a rank's tiles are swapped.
  SYMM_INLINE float AddResiduals() {
    float total = 0;
    ForEachThread([&](Thread& my) {
      float squares[kMost] = {};
      Unrolled<kMost>(held_, [&](int i) {
        my.values[i] = AddResidual<Block, Op>(my.values[i], my.residuals[i], squares[i]);
      });
      if constexpr (kMost > 2) squares[2] += squares[3];
      if constexpr (kMost > 1) squares[0] += squares[1];
      if constexpr (kMost > 2) squares[0] += squares[2];
      total += squares[0];
    });
    return total;
  }

  const Block block_;
  const NormArguments& args_;
  const int held_;
  const uint32_t row_;
  const uint32_t segment_;
  const uint32_t column_;
  const uint32_t bytes_;
  const uint64_t at_;
  Held<Block, Thread, 1> threads_;
};

template <typename Op, int kRanks, int kRounds, int kMost, typename Block>
SYMM_INLINE void NormOfSegment(const Block& block, const NormArguments& args) {
  if constexpr (kRanks != 0 && kMost > 1) {
    if (args.held < kMost) return NormOfSegment<Op, kRanks, kRounds, kMost / 2>(block, args);
  }
  SegmentNorm<Op, kRanks, kRounds, kMost, Block>(block, args).Run();
}

}  // namespace internal

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushNorm(const Block& block, const NormArguments& args) {
  internal::NormOfSegment<Op, kRanks, 1, NormArguments::kMostHeldInPush>(block, args);
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushTwoShotNorm(const Block& block, const NormArguments& args) {
  internal::NormOfSegment<Op, kRanks, 2, NormArguments::kMostHeldInPushTwoShot>(block, args);
}

}  // namespace symm::kernels

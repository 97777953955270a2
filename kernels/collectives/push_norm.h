// All-reduce, residual and RMSNorm of a few rows, with no fence.
//
// A block takes one segment of one row, and all-reduces it in one round as push.h would, or in two
// as push_two_shot.h would. A thread holds its vectors' residual and weight from the start. A row's
// blocks then post each other their sums of squares. The next call starts only when all of them
// have ended, so a post is never overwritten unread.
//
// The kernels for one group size take only aligned memory.
#pragma once

#include "kernels/collectives/inbox.h"
#include "kernels/collectives/norm.h"

namespace symm::kernels {
namespace internal {

// sum(exchange, inbox, vectors, values) turns this rank's values into their sums.
template <typename Op, int kRanks, int kEach, typename Block, typename Sum>
SYMM_INLINE void NormOfSegment(const Block& block, const NormArguments& args, uint32_t rounds,
                               Sum sum) {
  SYMM_SHARED float partials[kNormThreads / 32];
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  const uint32_t row = block.index() * args.per_segment >> 16;
  const auto slice = static_cast<uint32_t>(args.slice_bytes);
  const uint32_t column = (block.index() - row * args.segments) * slice;
  const uint32_t bytes = Min(slice, args.row_bytes - column);
  const uint32_t vectors = (bytes + 15) / 16;
  const uint64_t at = row * args.row_bytes + column;
  const auto for_each = [&](auto f) {
    using At = Cell<Block, typename Op::Unit>;
    block.template ForEachHeld<kEach>(vectors, [&](uint32_t i, int slot) {
      f(kRanks != 0 ? At{i * 16, 16, true} : At{i * 16, bytes - i * 16, args.aligned()}, slot);
    });
  };

  Held<Block, Vector, kEach> values = {};
  Held<Block, Vector, kEach> residuals = {};
  Held<Block, Vector, kEach> weights = {};
  for_each([&](auto cell, int slot) { values[slot] = cell.Read(args.input + at); });
  for_each([&](auto cell, int slot) {
    if (args.residual != nullptr) residuals[slot] = cell.Read(args.residual + at);
    weights[slot] = cell.Read(args.weight + column);
  });
  const Normer<Block, Op> normer(args);
  Inbox<Block, kRanks> inbox(exchange);
  exchange.SendHeaders();
  sum(exchange, inbox, vectors, values);

  float squares = 0;
  for_each([&](auto, int slot) {
    values[slot] = AddResidual<Op>(values[slot], residuals[slot], squares);
  });
  squares = block.Sum(squares, partials);
  if (args.segments > 1) {
    block.template ForEachHeld<1>(1, [&](uint32_t, int) {
      exchange.Post(args.control->squares + block.index(), __builtin_bit_cast(uint32_t, squares));
    });
  }
  for_each([&](auto cell, int slot) { cell.Write(args.new_residual + at, values[slot]); });
  if (args.segments > 1) {
    squares = 0;
    block.ForEachLane(args.segments, [&](uint32_t segment) {
      squares += __builtin_bit_cast(
          float, exchange.AwaitPost(args.control->squares + row * args.segments + segment));
    });
    squares = Block::SumInWarp(squares);
  }
  if (!exchange.failed()) Block::AdmitSuccessor();
  normer.WriteRow(squares, [&](auto write) {
    for_each([&](auto cell, int slot) { write(at, cell, values[slot], weights[slot]); });
  });
  inbox.EndRounds(rounds);
  exchange.Finish();
}

// Tiles of vectors are dealt to the ranks, each deal starting one further on from one of a thread's
// vectors to the next, so that few threads own two.
struct Dealt {
  SYMM_INLINE Dealt(uint32_t vector, uint32_t ranks, int rank) {
    const uint32_t deal = vector / kTileLines / ranks;
    const auto owner = static_cast<int>(
        (vector / kTileLines + deal * ranks / (kNormThreads / kTileLines)) % ranks);
    own = owner == rank;
    peer = owner - (owner > rank ? 1 : 0);
    index = deal * kTileLines + vector % kTileLines;
  }

  bool own;
  int peer;
  uint32_t index;  // Among its owner's.
};

}  // namespace internal

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushNorm(const Block& block, const NormArguments& args) {
  constexpr int kEach = NormArguments::kMaxPushBytes / 16 / kNormThreads;
  const auto sum = [&](auto& exchange, auto& inbox, uint32_t vectors, Vector* values) {
    block.template ForEachHeld<kEach>(
        vectors, [&](uint32_t i, int slot) { inbox.SendToAll(0, i, values[slot]); });
    exchange.CheckHeaders();
    block.template ForEachHeld<kEach>(vectors, [&](uint32_t i, int slot) {
      values[slot] = inbox.ReceiveAndReduce(Op(args.arithmetic), 0, i, values[slot]);
    });
  };
  internal::NormOfSegment<Op, kRanks, kEach>(block, args, 1, sum);
}

// The last deal is filled up with zeros, so that every pair of ranks exchanges lines.
template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushTwoShotNorm(const Block& block, const NormArguments& args) {
  constexpr int kEach = NormArguments::kMaxPushTwoShotBytes / 16 / kNormThreads;
  const auto sum = [&](auto& exchange, auto& inbox, uint32_t vectors, Vector* values) {
    const uint32_t deal = kTileLines * exchange.size();
    const auto for_each = [&](bool own, auto f) {
      block.template ForEachHeld<kEach>(
          (vectors + deal - 1) / deal * deal, [&](uint32_t i, int slot) {
            const internal::Dealt dealt(i, exchange.size(), args.rank);
            if (dealt.own == own) f(dealt.peer, dealt.index, slot);
          });
    };
    for_each(false, [&](int peer, uint32_t i, int slot) { inbox.Send(peer, 0, i, values[slot]); });
    for_each(true, [&](int, uint32_t i, int slot) {
      values[slot] = inbox.ReceiveAndReduce(Op(args.arithmetic), 0, i, values[slot]);
      inbox.SendToAll(1, i, values[slot]);
    });
    exchange.CheckHeaders();
    inbox.template ReceiveVectors<kHeldSlots<Block, kEach>>(
        1, [&](auto f) { for_each(false, f); },
        [&](int slot, const Vector& total) { values[slot] = total; });
  };
  internal::NormOfSegment<Op, kRanks, kEach>(block, args, 2, sum);
}

}  // namespace symm::kernels

// All-reduce, residual and RMSNorm of a few rows, with no fence.
//
// A block takes one segment of one row, and all-reduces it in one round as push.h would, or in two
// as push_two_shot.h would. A thread holds its lines' residual and weight from the start. A row's
// blocks then post each other their sums of squares. The next call starts only when all of them
// have ended, so a post is never overwritten unread.
//
// It is bound by its instruction count, so the kernels for one group size take only aligned memory.
#pragma once

#include "kernels/collectives/inbox.h"
#include "kernels/collectives/norm.h"

namespace symm::kernels {
namespace internal {

// sum(inbox, lines, values) turns this rank's values into their sums.
template <typename Op, int kRanks, int kEach, typename Block, typename Sum>
SYMM_INLINE void NormOfSegment(const Block& block, const NormArguments& args, uint32_t rounds,
                               Sum sum) {
  using Unit = Op::Unit;
  SYMM_SHARED float partials[kMaxThreads / 32];
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  const uint32_t row = block.index() * args.per_segment >> 16;
  const uint32_t column =
      (block.index() - row * args.segments) * static_cast<uint32_t>(args.slice_bytes);
  const uint32_t bytes = Min(static_cast<uint32_t>(args.slice_bytes), args.row_bytes - column);
  const uint32_t lines = (bytes + 7) / 8;
  const uint64_t at = row * args.row_bytes + column;
  const bool aligned = kRanks != 0 || args.aligned();
  const auto valid = [&](uint32_t line) { return kRanks != 0 ? 8 : bytes - line * 8; };

  Held<Block, Payload, kEach> values = {};
  Held<Block, Payload, kEach> residuals = {};
  Held<Block, Payload, kEach> weights = {};
  block.template ForEachHeld<kEach>(lines, [&](uint32_t line, int slot) {
    const auto load = [&](const std::byte* from) {
      return LoadPiece<Block, Unit, Payload>(from + line * 8, valid(line), aligned);
    };
    values[slot] = load(args.input + at);
    if (args.residual != nullptr) residuals[slot] = load(args.residual + at);
    weights[slot] = load(args.weight + column);
  });
  const Normer<Block, Op> normer(args);
  Inbox<Block, kRanks> inbox(exchange);
  exchange.SendHeaders();
  sum(exchange, inbox, lines, values);

  float squares = 0;
  block.template ForEachHeld<kEach>(lines, [&](uint32_t, int slot) {
    values[slot] = AddResidual<Op>(values[slot], residuals[slot], squares);
  });
  squares = block.Sum(squares, partials);
  if (args.segments > 1) {
    block.template ForEachHeld<1>(1, [&](uint32_t, int) {
      exchange.Post(args.control->squares + block.index(), __builtin_bit_cast(uint32_t, squares));
    });
  }
  if (!exchange.failed()) Block::AdmitSuccessor();
  block.template ForEachHeld<kEach>(lines, [&](uint32_t line, int slot) {
    StorePiece<Block, Unit>(args.new_residual + at + line * 8, valid(line), aligned, values[slot]);
  });
  if (args.segments > 1) {
    squares = 0;
    block.ForEachLane(args.segments, [&](uint32_t segment) {
      squares += __builtin_bit_cast(
          float, exchange.AwaitPost(args.control->squares + row * args.segments + segment));
    });
    squares = Block::SumInWarp(squares);
  }
  normer.WriteRow(squares, [&](auto write) {
    block.template ForEachHeld<kEach>(lines, [&](uint32_t line, int slot) {
      write(at + line * 8, valid(line), aligned, values[slot], weights[slot]);
    });
  });
  inbox.EndRounds(rounds);
  exchange.Finish();
}

// Tiles of lines are dealt to the ranks, each deal starting one further on from one of a thread's
// lines to the next, so that few threads own two.
struct DealtLine {
  SYMM_INLINE DealtLine(uint32_t index, uint32_t ranks, int rank) {
    const uint32_t deal = index / kTileLines / ranks;
    const auto owner =
        static_cast<int>((index / kTileLines + deal * ranks / (kMaxThreads / kTileLines)) % ranks);
    own = owner == rank;
    peer = owner - (owner > rank ? 1 : 0);
    line = deal * kTileLines + index % kTileLines;
  }

  bool own;
  int peer;
  uint32_t line;
};

}  // namespace internal

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushNorm(const Block& block, const NormArguments& args) {
  constexpr int kEach = NormArguments::kMaxPushBytes / 8 / kMaxThreads;
  internal::NormOfSegment<Op, kRanks, kEach>(
      block, args, 1, [&](auto& exchange, auto& inbox, uint32_t lines, Payload* values) {
        block.template ForEachHeld<kEach>(
            lines, [&](uint32_t line, int slot) { inbox.SendToAll(0, line, values[slot]); });
        exchange.CheckHeaders();
        block.template ForEachHeld<kEach>(lines, [&](uint32_t line, int slot) {
          values[slot] = inbox.ReceiveAndReduce(Op(args.arithmetic), 0, line, values[slot]);
        });
      });
}

// The last deal is filled up with zeros, so that every pair of ranks exchanges lines.
template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PushTwoShotNorm(const Block& block, const NormArguments& args) {
  constexpr int kEach = NormArguments::kMaxPushTwoShotBytes / 8 / kMaxThreads;
  internal::NormOfSegment<Op, kRanks, kEach>(
      block, args, 2, [&](auto& exchange, auto& inbox, uint32_t lines, Payload* values) {
        const uint32_t deal = kTileLines * exchange.size();
        const auto for_each = [&](bool own, auto f) {
          block.template ForEachHeld<kEach>(
              (lines + deal - 1) / deal * deal, [&](uint32_t index, int slot) {
                const internal::DealtLine dealt(index, exchange.size(), args.rank);
                if (dealt.own == own) f(dealt, slot);
              });
        };
        for_each(false, [&](auto dealt, int slot) {
          inbox.Send(dealt.peer, 0, dealt.line, values[slot]);
        });
        for_each(true, [&](auto dealt, int slot) {
          values[slot] = inbox.ReceiveAndReduce(Op(args.arithmetic), 0, dealt.line, values[slot]);
          inbox.SendToAll(1, dealt.line, values[slot]);
        });
        exchange.CheckHeaders();
        bool complete = false;
        SYMM_NO_UNROLL
        for (uint32_t polls = 0; !complete && polls < Block::kEagerPolls; ++polls) {
          Held<Block, Line, kEach> sums = {};
          for_each(false, [&](auto dealt, int slot) {
            sums[slot] = inbox.Peek(dealt.peer, 1, dealt.line);
          });
          complete = true;
          for_each(false, [&](auto, int slot) {
            complete &= inbox.IsOf(1, sums[slot]);
            values[slot] = inbox.PayloadOf(sums[slot]);
          });
        }
        if (!complete)
          for_each(false, [&](auto dealt, int slot) {
            values[slot] = inbox.ReceiveFrom(dealt.peer, 1, dealt.line);
          });
      });
}

}  // namespace symm::kernels

// Every collective but all-reduce on ordinary memory, which peers cannot read.
//
// Each rank pushes a slice of each part into the staging of the rank that it is for and, after a
// barrier, copies or reduces what it was sent. The next slices go to the slots of the other parity,
// so there is one barrier a step. In an uneven operation the headers first say how many steps the
// longest part of any rank takes.
#pragma once

#include <type_traits>

#include "kernels/collectives/copy.h"
#include "kernels/collectives/exchange.h"
#include "kernels/collectives/reduce.h"
#include "kernels/collectives/routes.h"

namespace symm::kernels {

// If `keeps_own`, keep(at, slot) gives the place for this rank's own part. take(slot_of, at, slice)
// handles what has arrived.
template <typename Block, typename Arguments, typename LayoutOf, typename Keep, typename Take>
SYMM_INLINE void StageParts(const Block& block, const Arguments& args, LayoutOf layout_at,
                            bool keeps_own, Keep keep, Take take) {
  constexpr bool kUneven = std::is_same_v<Arguments, UnevenArguments>;
  Exchange<Block, 0, kUneven ? Header::kGivesSizes : Header::kAlone, Arguments> exchange(block,
                                                                                         args);
  exchange.SendHeaders();
  Extent extent{args.bytes, args.slice_bytes};
  if constexpr (kUneven) {
    exchange.CheckHeaders();
    if (exchange.Sync()) extent = AgreeOnExtent(exchange);
  }

  const uint64_t first = block.index() * extent.slice;
  SYMM_NO_UNROLL
  for (uint64_t at = first; exchange.Sync() && at < extent.bytes;
       at += block.count() * extent.slice) {
    const auto slice = static_cast<uint32_t>(Clip(at, extent.slice, extent.bytes));
    const int skipped = keeps_own ? args.size : args.rank;
    const Span targets = Targets(args).Without(skipped);
    const auto push = [&](int i) {
      const int rank = targets.first + i + (targets.first + i >= skipped ? 1 : 0);
      const Part part = PartFor(args, rank);
      std::byte* slot = exchange.Staging(rank, args.rank, 0, 0);
      return Move{args.input + part.offset + Min(at, part.bytes),
                  rank == args.rank ? keep(Min(at, part.bytes), slot) : slot,
                  static_cast<uint32_t>(Clip(at, slice, part.bytes))};
    };
    CopyEach(block, targets.count, args.alignment, push, layout_at(at));
    if (!kUneven && at == first) exchange.CheckHeaders();
    if (!exchange.Barrier()) break;
    Block::AdmitSuccessor();
    take([&](int rank) { return exchange.Staging(args.rank, rank, 0, 1); }, at, slice);
  }
  exchange.Finish();
}

template <typename Block, typename Arguments>
SYMM_INLINE void StagedMove(const Block& block, const Arguments& args) {
  const auto keep = [&](uint64_t at, std::byte* /*slot*/) {
    return args.output + PartFrom(args, args.rank).offset + at;
  };
  const auto take = [&](auto slot_of, uint64_t at, uint32_t slice) {
    const Span origins = Origins(args).Without(args.rank);
    CopyEach(block, origins.count, args.alignment, [&](int i) {
      const int rank = origins.first + i + (origins.first + i >= args.rank ? 1 : 0);
      const Part part = PartFrom(args, rank);
      return Move{slot_of(rank), args.output + part.offset + Min(at, part.bytes),
                  static_cast<uint32_t>(Clip(at, slice, part.bytes))};
    });
  };
  const bool keeps_own =
      Targets(args).Contains(args.rank) && args.input + PartFor(args, args.rank).offset !=
                                               args.output + PartFrom(args, args.rank).offset;
  StageParts(block, args, [](uint64_t) { return Contiguous(); }, keeps_own, keep, take);
}

template <typename Op, int kRanks, typename Block, typename Arguments>
SYMM_INLINE void StagedReduce(const Block& block, const Arguments& args) {
  // Our own part is staged only if it must be made contiguous.
  const bool in_rows = LayoutAt<Op>(args, 0).in_rows();
  const auto keep = [](uint64_t /*at*/, std::byte* slot) { return slot; };
  const auto take = [&](auto slot_of, uint64_t at, uint32_t slice) {
    const Part own = PartFor(args, args.rank);
    if (!Receives(args, args.rank) || at >= own.bytes) return;
    const auto part = [&](int rank) -> const std::byte* {
      return rank == args.rank && !in_rows ? args.input + own.offset + at : slot_of(rank);
    };
    Reduce<Sources::kDrop>(block, Op(args.arithmetic), RangesAt(args.size, part),
                           OneRange(args.output + at), Clip(at, slice, own.bytes), args.aligned());
  };
  StageParts(block, args, [&](uint64_t at) { return LayoutAt<Op>(args, at); }, in_rows, keep, take);
}

}  // namespace symm::kernels

// Two-shot all-reduce on ordinary memory, which peers cannot read.
//
// Slice r of each chunk belongs to rank r. A chunk passes through three steps, a barrier apart:
//   scatter  push each slice into its owner's staging
//   reduce   sum our own slice into our output and into every peer's staging
//   gather   copy the peers' sums from our staging to our output
// Three chunks are under way at once, so there is one barrier a chunk. Chunks are small and the
// same slots take turns, so staged data stays in L2.
#pragma once

#include "kernels/collectives/exchange.h"
#include "kernels/collectives/ranges.h"

namespace symm::kernels {

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void StagedTwoShot(const Block& block, const CallArguments& args) {
  using Unit = Op::Unit;
  constexpr uint32_t kParts = 0;
  constexpr uint32_t kSums = 1;
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  exchange.SendHeaders();

  const auto slice = static_cast<uint32_t>(args.slice_bytes);
  const uint32_t chunk = slice * exchange.size();
  const uint32_t own = slice * args.rank;
  // Scatter and gather see a chunk as if our own slice were cut out of it.
  const auto in_chunk = [&](uint32_t offset) { return offset < own ? offset : offset + slice; };
  const auto owner = [&](uint32_t offset) { return static_cast<int>(in_chunk(offset) / slice); };
  const auto peers_bytes = [&](uint64_t at) {
    return static_cast<uint32_t>(Clip(at, chunk, args.bytes) - Clip(at + own, slice, args.bytes));
  };

  const auto scatter = [&](uint64_t at) {
    Copy<Unit>(
        block, [&](uint32_t offset) { return args.input + at + in_chunk(offset); },
        [&](uint32_t offset) {
          return exchange.Staging(owner(offset), args.rank, kParts, 0) + in_chunk(offset) % slice;
        },
        peers_bytes(at), args.aligned);
  };
  const auto reduce = [&](uint64_t at) {
    const auto part = [&](int rank) {
      return rank == args.rank ? args.input + at + own
                               : exchange.Staging(args.rank, rank, kParts, 1);
    };
    const auto sum = [&](int rank) {
      return rank == args.rank ? args.output + at + own
                               : exchange.Staging(rank, args.rank, kSums, 0);
    };
    Reduce<Op>(block, RangesAt(exchange.size(), part), RangesAt(exchange.size(), sum),
               Clip(at + own, slice, args.bytes), args.aligned);
  };
  const auto gather = [&](uint64_t at) {
    Copy<Unit>(
        block,
        [&](uint32_t offset) {
          return exchange.Staging(args.rank, owner(offset), kSums, 1) + in_chunk(offset) % slice;
        },
        [&](uint32_t offset) { return args.output + at + in_chunk(offset); }, peers_bytes(at),
        args.aligned);
  };

  const uint64_t first = uint64_t{block.index()} * chunk;
  const uint64_t stride = uint64_t{block.count()} * chunk;
  SYMM_NO_UNROLL
  for (uint64_t at = first; exchange.Sync(); at += stride) {
    if (at >= first + 2 * stride) gather(at - 2 * stride);
    if (at >= args.bytes + stride) break;
    if (at >= first + stride) reduce(at - stride);
    scatter(at);
    if (at == first) exchange.CheckHeaders();
    if (exchange.Barrier()) Block::AdmitSuccessor();
  }
  exchange.Finish();
}

}  // namespace symm::kernels

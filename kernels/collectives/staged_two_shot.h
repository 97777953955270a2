// Two-shot all-reduce, reduce and broadcast on ordinary memory, which peers cannot read.
//
// Slice r of each chunk belongs to rank r. A chunk passes through three steps, a barrier apart:
//   scatter  push each slice into its owner's staging
//   reduce   sum our own slice into our output and into every peer's staging
//   gather   copy the peers' sums from our staging to our output
// Three chunks are under way at once, so there is one barrier a chunk. Chunks are small and the
// same slots take turns, so staged data stays in L2.
//
// In a reduce only the root gets the sums. In a broadcast only the root scatters, and each slice is
// passed on as it is.
#pragma once

#include "kernels/collectives/copy.h"
#include "kernels/collectives/exchange.h"
#include "kernels/collectives/reduce.h"
#include "kernels/collectives/routes.h"

namespace symm::kernels {

// Scatter and gather count their offsets as if our own slice were cut out of the chunk.
struct SlicedChunk {
  uint32_t bytes;
  uint32_t slice;
  uint32_t own;  // Where our slice starts.

  SYMM_INLINE uint32_t OwnBytes() const { return static_cast<uint32_t>(Clip(own, slice, bytes)); }
  SYMM_INLINE uint32_t PeersBytes() const { return bytes - OwnBytes(); }
  SYMM_INLINE uint32_t InChunk(uint32_t offset) const {
    return offset < own ? offset : offset + slice;
  }
  SYMM_INLINE uint32_t InSlice(uint32_t offset) const { return InChunk(offset) % slice; }
  SYMM_INLINE int Owner(uint32_t offset) const { return static_cast<int>(InChunk(offset) / slice); }
};

SYMM_INLINE SlicedChunk CutChunk(uint32_t bytes, int ranks, int rank) {
  const uint32_t slice = SliceOf(bytes, ranks);
  return {bytes, slice, slice * rank};
}

// The phases of staging.
inline constexpr uint32_t kParts = 0;
inline constexpr uint32_t kSums = 1;

template <typename Unit, typename Exchange>
SYMM_INLINE void ScatterSlices(const Exchange& exchange, const std::byte* chunk,
                               const SlicedChunk& cut) {
  const CallArguments& args = exchange.args();
  Copy<Unit>(
      exchange.block(), [&](uint32_t offset) { return chunk + cut.InChunk(offset); },
      [&](uint32_t offset) {
        return exchange.Staging(cut.Owner(offset), args.rank, kParts, 0) + cut.InSlice(offset);
      },
      cut.PeersBytes(), args.aligned(), cut.slice);
}

// `combine` makes the middle step, from part(rank) to sum(rank).
template <typename Unit, typename Block, typename Combine>
SYMM_INLINE void InStagedSlices(const Block& block, const CallArguments& args, Combine combine) {
  Exchange<Block, 0, Header::kAlone> exchange(block, args);
  exchange.SendHeaders();

  const auto chunk = static_cast<uint32_t>(args.slice_bytes) * exchange.size();
  const auto chunk_at = [&](uint64_t at) {
    return CutChunk(static_cast<uint32_t>(Min<uint64_t>(chunk, args.bytes - at)), exchange.size(),
                    args.rank);
  };

  const auto reduce = [&](uint64_t at) {
    const SlicedChunk cut = chunk_at(at);
    const auto part = [&](int rank) {
      return rank == args.rank ? args.input + at + cut.own
                               : exchange.Staging(args.rank, rank, kParts, 1);
    };
    const auto sum = [&](int rank) {
      return rank == args.rank ? args.output + at + cut.own
                               : exchange.Staging(rank, args.rank, kSums, 0);
    };
    combine(part, sum, cut.OwnBytes());
  };
  const auto gather = [&](uint64_t at) {
    const SlicedChunk cut = chunk_at(at);
    Copy<Unit>(
        block,
        [&](uint32_t offset) {
          return exchange.Staging(args.rank, cut.Owner(offset), kSums, 1) + cut.InSlice(offset);
        },
        [&](uint32_t offset) { return args.output + at + cut.InChunk(offset); }, cut.PeersBytes(),
        args.aligned(), cut.slice);
  };

  const uint64_t first = uint64_t{block.index()} * chunk;
  const uint64_t stride = uint64_t{block.count()} * chunk;
  SYMM_NO_UNROLL
  for (uint64_t at = first; exchange.Sync(); at += stride) {
    if (at >= first + 2 * stride && Receives(args, args.rank)) gather(at - 2 * stride);
    if (at >= args.bytes + stride) break;
    if (at >= first + stride) reduce(at - stride);
    if (at < args.bytes && Sends(args, args.rank))
      ScatterSlices<Unit>(exchange, args.input + at, chunk_at(at));
    if (at == first) exchange.CheckHeaders();
    if (exchange.Barrier()) Block::AdmitSuccessor();
  }
  exchange.Finish();
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void StagedTwoShot(const Block& block, const CallArguments& args) {
  InStagedSlices<typename Op::Unit>(block, args, [&](auto part, auto sum, uint32_t bytes) {
    const Span to = Receivers(args);
    Reduce<Sources::kDrop>(block, Op(args.arithmetic), RangesAt(args.size, part),
                           RangesAt(to.count, [&](int i) { return sum(to.first + i); }), bytes,
                           args.aligned());
  });
}

template <typename Block>
SYMM_INLINE void StagedBroadcast(const Block& block, const CallArguments& args) {
  InStagedSlices<uint8_t>(block, args, [&](auto part, auto sum, uint32_t bytes) {
    Spread(block, part(args.routes.sender), RangesAt(args.size, sum), bytes, args.alignment);
  });
}

}  // namespace symm::kernels

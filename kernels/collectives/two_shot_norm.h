// All-reduce, residual and RMSNorm of many rows.
//
// Chunks of whole rows are dealt to the blocks; a row too long for that is one block's, in several
// chunks. Slice r of a chunk belongs to rank r, which sums it into its own staging. After a
// barrier each rank norms the chunk from the owners' staging. The owner reads the peers' windows if
// it can, and otherwise the slices come a step earlier, as in staged_two_shot.h.
//
// Two ranks need no staging: each reads both windows, and the barrier says that it is done.
#pragma once

#include "kernels/collectives/norm_chunk.h"
#include "kernels/collectives/staged_two_shot.h"

namespace symm::kernels {
namespace internal {

template <typename Block>
SYMM_INLINE uint32_t ChunksOf(const Block& block, const NormArguments& args) {
  const uint32_t runs = (args.rows + args.chunk_rows - 1) / args.chunk_rows;
  return (runs - block.index() + block.count() - 1) / block.count() * args.segments;
}

template <typename Block>
SYMM_INLINE RowChunk ChunkOf(const Block& block, const NormArguments& args, uint32_t step) {
  const uint32_t row = (block.index() + step / args.segments * block.count()) * args.chunk_rows;
  const auto column = static_cast<uint32_t>(step % args.segments * args.slice_bytes);
  return {uint64_t{row} * args.row_bytes + column, Min(args.chunk_rows, args.rows - row), column,
          static_cast<uint32_t>(Clip(column, args.slice_bytes, args.row_bytes))};
}

}  // namespace internal

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void TwoShotNorm(const Block& block, const NormArguments& args) {
  SYMM_SHARED float partials[NormArguments::kMaxChunkRows];
  Block::AwaitPredecessor();
  Exchange<Block, kRanks, Header::kVouchesForMemory> exchange(block, args);
  exchange.SendHeaders();
  if (args.on_windows) exchange.CheckHeaders();

  const auto chunk_of = [&](uint32_t step) { return internal::ChunkOf(block, args, step); };
  const auto cut_of = [&](const RowChunk& chunk) {
    return CutChunk(chunk.rows * chunk.width, exchange.size(), args.rank);
  };
  const auto reduce = [&](const RowChunk& chunk) {
    const SlicedChunk cut = cut_of(chunk);
    const auto part = [&](int rank) -> const std::byte* {
      return args.on_windows || rank == args.rank ? args.inputs.at[rank] + chunk.at + cut.own
                                                  : exchange.Staging(args.rank, rank, kParts, 1);
    };
    // A cell of an odd row may span two slices, so then every rank gets them all.
    const bool to_all = args.row_bytes % 16 != 0;
    const auto sum = [&](int rank) {
      return exchange.Staging(to_all ? rank : args.rank, 0, kSums, 0) + cut.own;
    };
    Reduce<Sources::kDrop>(block, Op(args.arithmetic), RangesAt(exchange.size(), part),
                           RangesAt(to_all ? exchange.size() : 1, sum), cut.OwnBytes(),
                           args.aligned());
  };
  const auto norm = [&](const RowChunk& chunk) {
    NormChunk<Op, 1>(block, args, chunk, partials, SumsOfOwners<kRanks>(exchange, cut_of(chunk)),
                     [] {});
  };

  const uint32_t chunks = internal::ChunksOf(block, args);
  const uint32_t lag = args.on_windows ? 0 : 1;
  SYMM_NO_UNROLL
  for (uint32_t step = 0; exchange.Sync(); ++step) {
    if (step > lag) norm(chunk_of(step - lag - 1));
    if (step == chunks + lag) break;
    if (step >= lag) {
      reduce(chunk_of(step - lag));
      internal::PrefetchRows(block, args, args.residual, chunk_of(step - lag));
    }
    if (lag != 0 && step < chunks) {
      const RowChunk chunk = chunk_of(step);
      ScatterSlices<typename Op::Unit>(exchange, args.input + chunk.at, cut_of(chunk));
      if (step == 0) exchange.CheckHeaders();
    }
    if (exchange.Barrier()) Block::AdmitSuccessor();
  }
  exchange.Finish();
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void PairNorm(const Block& block, const NormArguments& args) {
  SYMM_SHARED float partials[NormArguments::kMaxChunkRows];
  Block::AwaitPredecessor();
  internal::PrefetchRows(block, args, args.input, internal::ChunkOf(block, args, 0));
  internal::PrefetchRows(block, args, args.residual, internal::ChunkOf(block, args, 0));
  Exchange<Block, 2, Header::kVouchesForMemory> exchange(block, args);
  exchange.SendHeaders();
  exchange.CheckHeaders();
  const uint32_t chunks = internal::ChunksOf(block, args);
  bool arrived = false;
  SYMM_NO_UNROLL
  for (uint32_t step = 0; step < chunks && exchange.Sync(); ++step) {
    const RowChunk chunk = internal::ChunkOf(block, args, step);
    NormChunk<Op, 2>(
        block, args, chunk, partials,
        [&](int rank, uint32_t) { return args.inputs.at[rank] + chunk.at; },
        [&] { arrived = step + 1 == chunks && exchange.Arrive(); });
  }
  if (arrived && exchange.AwaitArrivals()) Block::AdmitSuccessor();
  exchange.Finish();
}

}  // namespace symm::kernels

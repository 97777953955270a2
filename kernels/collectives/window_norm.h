// The protocols of two_shot_norm.h in the common case: aligned windows, and rows that a block can
// hold. With nothing else to provide for, a thread needs few registers, and a block has twice the
// threads.
#pragma once

#include "kernels/collectives/norm_chunk.h"
#include "kernels/collectives/staged_two_shot.h"

namespace symm::kernels {
namespace internal {

SYMM_INLINE RowChunk RowsFrom(const NormArguments& args, uint32_t row) {
  return {uint64_t{row} * args.row_bytes, Min(args.chunk_rows, args.rows - row), 0, args.row_bytes};
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void SumOwnSlice(const Block& block, const NormArguments& args, const RowChunk& chunk,
                             const SlicedChunk& cut, std::byte* sums) {
  const Op op(args.arithmetic);
  block.ForEach(cut.OwnBytes() / 16, [&](uint32_t i) {
    const uint32_t offset = cut.own + i * 16;
    Vector parts[kRanks] = {};
    Unrolled<kRanks>(kRanks, [&](int rank) {
      parts[rank] = Block::LoadOnce(args.inputs.at[rank] + (chunk.at + offset));
    });
    Accumulator<Op, 4> sum;
    Unrolled<kRanks>(kRanks, [&](int rank) { sum.Fold(op, rank, parts[rank]); });
    Block::Store(sums + offset, sum.Result(op));
  });
}

}  // namespace internal

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void WindowTwoShotNorm(const Block& block, const NormArguments& args) {
  SYMM_SHARED float partials[2 * kMaxThreads / 32];
  Block::AwaitPredecessor();
  Exchange<Block, kRanks, Header::kVouchesForMemory> exchange(block, args);
  exchange.SendHeaders();
  exchange.CheckHeaders();
  exchange.Sync();
  SYMM_NO_UNROLL
  for (uint32_t row = block.index() * args.chunk_rows; row < args.rows && !exchange.failed();
       row += block.count() * args.chunk_rows) {
    const RowChunk chunk = internal::RowsFrom(args, row);
    const SlicedChunk cut = CutChunk(chunk.rows * chunk.width, kRanks, args.rank);
    internal::SumOwnSlice<Op, kRanks>(block, args, chunk, cut,
                                      exchange.Staging(args.rank, 0, kSums, 0));
    if (!exchange.Arrive()) break;
    internal::PrefetchRows(block, args, args.residual, chunk);
    const SumsOfOwners<kRanks> sums(exchange, cut);
    if (!exchange.AwaitArrivals()) break;
    Block::AdmitSuccessor();
    internal::NormHeldRows<Op, 1>(block, args, chunk, partials, sums, [] {});
  }
  exchange.Finish();
}

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void WindowPairNorm(const Block& block, const NormArguments& args) {
  SYMM_SHARED float partials[2 * kMaxThreads / 32];
  const uint32_t first = block.index() * args.chunk_rows;
  const uint32_t stride = block.count() * args.chunk_rows;
  Block::AwaitPredecessor();
  Exchange<Block, 2, Header::kVouchesForMemory> exchange(block, args);
  internal::PrefetchRows(block, args, args.input, internal::RowsFrom(args, first));
  internal::PrefetchRows(block, args, args.residual, internal::RowsFrom(args, first));
  exchange.SendHeaders();
  exchange.CheckHeaders();
  bool arrived = false;
  SYMM_NO_UNROLL
  for (uint32_t row = first; row < args.rows && exchange.Sync(); row += stride) {
    const RowChunk chunk = internal::RowsFrom(args, row);
    internal::NormHeldRows<Op, 2>(
        block, args, chunk, partials,
        [&](int rank, uint32_t) { return args.inputs.at[rank] + chunk.at; },
        [&] { arrived = row + stride >= args.rows && exchange.Arrive(); });
  }
  if (arrived && exchange.AwaitArrivals()) Block::AdmitSuccessor();
  exchange.Finish();
}

}  // namespace symm::kernels

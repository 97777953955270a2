// The RMSNorm of rows that the threads cannot hold: of any length, at any alignment. The new
// residual has been written, and is read back once to measure it and once to norm it. With a scale
// for each group, it is read a third time.
#pragma once

#include "kernels/arithmetic/rms_norm.h"
#include "kernels/protocol/routes.h"

namespace symm::kernels {

template <typename Block, abi::DataType kType>
class StoredNorm {
 public:
  // `partials` is SYMM_SHARED, with room for kMaxChunkRows.
  SYMM_COLD static void NormRows(Block block, const NormArguments& args, uint64_t at, uint32_t rows,
                                 SquaresAndPeak* partials) {
    const auto warps_of = [](uint32_t stride) { return (stride + 31) / 32; };
    const auto row_at = [&](int row) { return Chunk{at + row * args.row_bytes, args.row_bytes}; };
    block.ForEachRow(rows, [&](int row, uint32_t first, uint32_t stride) {
      const SquaresAndPeak tally = Block::SumInWarp(Measure(args, row_at(row), first, stride));
      if (first % 32 == 0) partials[row * warps_of(stride) + first / 32] = tally;
    });
    block.Any(false);
    block.ForEachRow(rows, [&](int row, uint32_t first, uint32_t stride) {
      Write(args, row_at(row), first, stride,
            Block::SumOfFew(partials + row * warps_of(stride), warps_of(stride)));
    });
  }

  // This thread's share of a row, or of a segment.
  SYMM_COLD static SquaresAndPeak Measure(const NormArguments& args, Chunk part, uint32_t first,
                                          uint32_t stride) {
    const Norm norm(args);
    SquaresAndPeak tally{};
    ForEachRead(norm, args, part, first, stride, [&](auto cell, const Read& read) {
      tally = tally + norm.Measure(part.column + cell.offset, cell, read.added, read.weight);
    });
    return tally;
  }

  // The same. A group with a scale of its own is one thread's.
  SYMM_INLINE static void Write(const NormArguments& args, Chunk part, uint32_t first,
                                uint32_t stride, SquaresAndPeak row) {
    if (!args.scales.for_groups) return WriteCells(args, part, first, stride, row);
    constexpr uint32_t kBytes = Norm::kGroupCells * 16;
    SYMM_NO_UNROLL
    for (uint32_t start = first * kBytes; start < part.bytes; start += stride * kBytes) {
      const Chunk group{part.at + start, kBytes, part.column + start};
      WriteCells(args, group, 0, 1, {row.squares, Measure(args, group, 0, 1).peak});
    }
  }

 private:
  using Norm = RmsNorm<Block, kType, NormForm::kAny>;

  struct Read {
    Vector added;
    Vector weight;
  };

  template <typename Use>
  SYMM_INLINE static void ForEachRead(const Norm& norm, const NormArguments& args, Chunk part,
                                      uint32_t first, uint32_t stride, Use use) {
    ForEachCell<Block, 2>(
        Cells{first, stride, part.bytes, args.aligned()},
        [&](auto cell) {
          return Read{cell.Read(args.new_residual + part.at), norm.ReadWeight(part.column, cell)};
        },
        use);
  }

  SYMM_COLD static void WriteCells(const NormArguments& args, Chunk part, uint32_t first,
                                   uint32_t stride, SquaresAndPeak tally) {
    const Norm norm(args);
    const auto scaling = norm.ScalingOf(tally);
    ForEachRead(norm, args, part, first, stride, [&](auto cell, const Read& read) {
      norm.Write(part.at, part.column + cell.offset, cell, read.added, scaling, read.weight);
    });
  }
};

}  // namespace symm::kernels

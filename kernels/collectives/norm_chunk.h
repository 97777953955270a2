// The residual and the norm for a chunk of rows whose sum is in memory: that of kSources ranges.
// source(i, offset) is where range i starts, for the cell at that offset. Every thread calls done()
// once it has read the last of those.
#pragma once

#include "kernels/collectives/norm.h"

namespace symm::kernels {

// Whole rows, or a segment of one.
struct RowChunk {
  uint64_t at;
  uint32_t rows;
  uint32_t column;  // In bytes, as is the width.
  uint32_t width;
};

namespace internal {

// How many rows ahead a block fetches. With more, they push each other out of the cache.
inline constexpr uint32_t kRowsAhead = 2;

// Of this rank's input or residual.
template <typename Block>
SYMM_INLINE void PrefetchRows(const Block& block, const NormArguments& args,
                              const std::byte* matrix, const RowChunk& chunk, uint32_t first = 0,
                              uint32_t rows = kRowsAhead) {
  if (matrix == nullptr || !args.aligned() || first >= chunk.rows) return;
  block.ForEach(Min(rows, chunk.rows - first), [&](uint32_t row) {
    Block::Prefetch(matrix + chunk.at + (first + row) * args.row_bytes, chunk.width);
  });
}

template <typename Op, int kSources>
struct Addends {
  template <typename At, typename Source>
  SYMM_INLINE static Addends Read(const NormArguments& args, const RowChunk& chunk, uint32_t row,
                                  const At& cell, Source source) {
    Addends read{};
    const uint32_t start = row * args.row_bytes;
    Unrolled<kSources>(kSources, [&](int i) {
      read.parts[i] = cell.Read(source(i, start + cell.offset) + start);
    });
    if (args.residual != nullptr) read.residual = cell.ReadOnce(args.residual + chunk.at + start);
    return read;
  }

  SYMM_INLINE Vector Add(const NormArguments& args, float& squares) const {
    if constexpr (kSources == 1) return AddResidual<Op>(parts[0], residual, squares);
    const Op op(args.arithmetic);
    Accumulator<Op, 4> sum;
    Unrolled<kSources>(kSources, [&](int i) { sum.Fold(op, i, parts[i]); });
    return AddResidual<Op>(sum.Result(op), residual, squares);
  }

  Vector parts[kSources];
  Vector residual;
};

inline constexpr int kHeldVectors = 4;

// The block holds one row at a time, and has the next one on its way.
template <typename Op, int kSources, typename Block, typename Source, typename Done>
SYMM_INLINE void NormHeldRows(const Block& block, const NormArguments& args, const RowChunk& chunk,
                              float* partials, Source source, Done done) {
  using Read = Addends<Op, kSources>;
  const auto for_each = [&](auto f) {
    block.template ForEachHeld<kHeldVectors>(args.row_bytes / 16, [&](uint32_t i, int slot) {
      f(Cell<Block, typename Op::Unit>{i * 16, 16, true}, slot);
    });
  };
  Held<Block, Read, kHeldVectors> next = {};
  Held<Block, Vector, kHeldVectors> weights = {};
  for_each([&](auto cell, int slot) {
    next[slot] = Read::Read(args, chunk, 0, cell, source);
    weights[slot] = cell.Read(args.weight);
  });
  const Normer<Block, Op> normer(args);
  SYMM_NO_UNROLL
  for (uint32_t row = 0; row < chunk.rows; ++row) {
    const uint64_t at = chunk.at + row * args.row_bytes;
    Held<Block, Vector, kHeldVectors> added = {};
    float squares = 0;
    for_each([&](auto, int slot) { added[slot] = next[slot].Add(args, squares); });
    if (row + 1 < chunk.rows) {
      for_each([&](auto cell, int slot) {
        next[slot] = Read::Read(args, chunk, row + 1, cell, source);
      });
    }
    PrefetchRows(block, args, args.residual, chunk, row + kRowsAhead, 1);
    if (kSources == 2) PrefetchRows(block, args, args.input, chunk, row + kRowsAhead, 1);
    squares = block.Sum(squares, partials + row % 2 * (kNormThreads / 32));
    if (row + 1 == chunk.rows) done();
    normer.WriteRow(squares, [&](auto write) {
      for_each([&](auto cell, int slot) {
        cell.WriteOnce(args.new_residual + at, added[slot]);
        write(at, cell, added[slot], weights[slot]);
      });
    });
  }
}

// Any rows, in two passes. Each warp leaves its sum of squares in `partials`.
template <typename Op, int kSources, typename Block, typename Source, typename Done>
SYMM_INLINE void NormRowsInPasses(const Block& block, const NormArguments& args,
                                  const RowChunk& chunk, float* partials, Source source,
                                  Done done) {
  using Unit = Op::Unit;
  using Read = Addends<Op, kSources>;
  const auto warps_of = [](uint32_t stride) { return (stride + 31) / 32; };
  block.ForEachRow(chunk.rows, [&](int row, uint32_t first, uint32_t stride) {
    float squares = 0;
    ForEachCell<Block, Unit, 4>(
        first, stride, chunk.width, args.aligned(),
        [&](auto cell) { return Read::Read(args, chunk, row, cell, source); },
        [&](auto cell, const Read& read) {
          cell.Write(args.new_residual + chunk.at + row * args.row_bytes, read.Add(args, squares));
        });
    squares = Block::SumInWarp(squares);
    float& partial = partials[row * warps_of(stride) + first / 32];
    if (first % 32 == 0) partial = chunk.column == 0 ? squares : partial + squares;
  });
  block.Any(false);
  done();
  if (chunk.column + chunk.width < args.row_bytes) return;

  struct Factors {
    Vector added;
    Vector weight;
  };
  const Normer<Block, Op> normer(args);
  block.ForEachRow(chunk.rows, [&](int row, uint32_t first, uint32_t stride) {
    const uint64_t at = chunk.at - chunk.column + row * args.row_bytes;
    float squares = 0;
    for (uint32_t warp = 0; warp < warps_of(stride); ++warp)
      squares += partials[row * warps_of(stride) + warp];
    normer.WriteRow(squares, [&](auto write) {
      ForEachCell<Block, Unit, 4>(
          first, stride, args.row_bytes, args.aligned(),
          [&](auto cell) {
            return Factors{cell.Read(args.new_residual + at), cell.Read(args.weight)};
          },
          [&](auto cell, const Factors& read) { write(at, cell, read.added, read.weight); });
    });
  });
}

}  // namespace internal

template <typename Op, int kSources, typename Block, typename Source, typename Done>
SYMM_INLINE void NormChunk(const Block& block, const NormArguments& args, const RowChunk& chunk,
                           float* partials, Source source, Done done) {
  constexpr uint32_t kMostHeld = internal::kHeldVectors * kNormThreads * sizeof(Vector);
  // Shorter rows would leave most threads idle.
  if (args.aligned() && args.row_bytes > kMostHeld / 4 && args.row_bytes <= kMostHeld) {
    internal::NormHeldRows<Op, kSources>(block, args, chunk, partials, source, done);
  } else {
    internal::NormRowsInPasses<Op, kSources>(block, args, chunk, partials, source, done);
  }
}

}  // namespace symm::kernels

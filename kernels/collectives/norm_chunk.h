// The residual and the norm for a chunk of rows whose sum is in memory: that of kSources ranges.
// source(i, offset) is where range i starts, for the cell at that offset. Every thread calls done()
// once it has read the last of those.
#pragma once

#include "kernels/collectives/norm.h"
#include "kernels/collectives/staged_two_shot.h"

namespace symm::kernels {

// Whole rows, or a segment of one.
struct RowChunk {
  uint64_t at;
  uint32_t rows;
  uint32_t column;  // In bytes, as is the width.
  uint32_t width;
};

// A source: the sums of a chunk, each slice in its owner's staging since the last barrier.
template <int kRanks>
class SumsOfOwners {
 public:
  template <typename Exchange>
  SYMM_INLINE SumsOfOwners(const Exchange& exchange, const SlicedChunk& cut)
      : args_(exchange.args()),
        start_(static_cast<uint32_t>(exchange.Staging(0, 0, kSums, 1) - args_.ScratchOf(0))),
        per_slice_((1U << 31) / (cut.slice / 16) + 1) {}

  SYMM_INLINE const std::byte* operator()(int /*source*/, uint32_t offset) const {
    static_assert(kRanks <= CallArguments::kNearRanks);
    const auto owner = static_cast<int>(uint64_t{offset / 8} * per_slice_ >> 32);
    return (kRanks != 0 ? args_.near_scratch[owner] : args_.ScratchOf(owner)) + start_;
  }

 private:
  const CallArguments& args_;
  uint32_t start_;
  uint32_t per_slice_;  // Divides by the slice, exactly for chunks of up to 512 KiB.
};

namespace internal {

// How many rows ahead a block fetches. With more, they push each other out of the cache.
inline constexpr uint32_t kRowsAhead = 2;

// Of this rank's input or residual.
template <typename Block>
SYMM_INLINE void PrefetchRows(const Block& block, const NormArguments& args,
                              const std::byte* matrix, const RowChunk& chunk, uint32_t first = 0,
                              uint32_t rows = kRowsAhead) {
  block.template ForEachHeld<1>(rows, [&](uint32_t row, int) {
    if (matrix == nullptr || !args.aligned() || first + row >= chunk.rows) return;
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

  template <typename Block>
  SYMM_INLINE Vector Add(float& squares) const {
    static_assert(kSources <= 2);
    return AddResidual<Block, Op>(kSources == 1 ? parts[0] : Op::Add(parts[0], parts[kSources - 1]),
                                  residual, squares);
  }

  Vector parts[kSources];
  Vector residual;
};

// The block holds one row at a time, and has the next one on its way.
template <typename Op, int kSources, typename Block, typename Source, typename Done>
SYMM_INLINE void NormHeldRows(const Block& block, const NormArguments& args, const RowChunk& chunk,
                              float* partials, Source source, Done done) {
  using Read = Addends<Op, kSources>;
  constexpr int kHeldVectors = NormArguments::kMaxHeldRowBytes / sizeof(Vector) / Block::kWidth;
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
    for_each([&](auto, int slot) { added[slot] = next[slot].template Add<Block>(squares); });
    if (row + 1 < chunk.rows) {
      for_each([&](auto cell, int slot) {
        next[slot] = Read::Read(args, chunk, row + 1, cell, source);
      });
    }
    PrefetchRows(block, args, args.residual, chunk, row + kRowsAhead, 1);
    if (kSources == 2) PrefetchRows(block, args, args.input, chunk, row + kRowsAhead, 1);
    squares = block.template Sum<true>(squares, partials + row % 2 * (Block::kWidth / 32));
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
          cell.Write(args.new_residual + chunk.at + row * args.row_bytes,
                     read.template Add<Block>(squares));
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
  if (args.holds_rows()) {
    internal::NormHeldRows<Op, kSources>(block, args, chunk, partials, source, done);
  } else {
    internal::NormRowsInPasses<Op, kSources>(block, args, chunk, partials, source, done);
  }
}

}  // namespace symm::kernels

// All-reduce, residual and RMSNorm, as an epilogue of reduction.h. Each rank norms all rows, with
// its own residual and weight, so the links carry no more than in a plain all-reduce.
//
// A chunk is whole rows. A few rows are instead cut into segments, one a block, so that more blocks
// share the work. A row too long for one chunk is one block's, a segment at a time.
#pragma once

#include "kernels/arithmetic/float_sum.h"
#include "kernels/arithmetic/rms_norm.h"
#include "kernels/collectives/reduction.h"
#include "kernels/protocol/segment_sum.h"

namespace symm::kernels {

template <typename Block, abi::DataType kType, int kRanks, uint32_t kThreads>
class NormResults {
 public:
  static constexpr bool kToAll = true;
  static constexpr bool kOnlyAllReduces = true;
  static constexpr bool kOnlyStores = false;

  // `partials` is SYMM_SHARED, with room for kMaxChunkRows.
  SYMM_INLINE NormResults(Exchange<Block, kRanks>& exchange, const NormArguments& args,
                          float* partials)
      : exchange_(exchange),
        block_(exchange.block()),
        args_(args),
        partials_(partials),
        row_(spread() ? Block::Divide(block_.index(), args.segments) : 0),
        segment_(block_.index() - row_ * args.segments),
        segment_sum_(spread() ? args.segments : 1) {}

  SYMM_INLINE void End() { segment_sum_.End(segment_); }

  SYMM_INLINE Chunk ChunkAt(uint32_t step) const {
    if (!spread() && (Block::kLean || args_.segments == 1)) return EvenChunk(block_, args_, step);
    uint64_t row = step == 0 ? row_ : args_.rows;
    uint32_t column = segment_ * args_.chunk_bytes;
    if (!spread()) {
      row = block_.index() + uint64_t{step / args_.segments} * block_.count();
      column = step % args_.segments * args_.chunk_bytes;
    }
    return {row * args_.row_bytes + column,
            row < args_.rows ? Min(args_.chunk_bytes, args_.row_bytes - column) : 0, column};
  }

  SYMM_INLINE static bool receives() { return true; }
  SYMM_INLINE void Prepare(const Chunk& chunk) const {
    Prefetch(args_.residual, chunk, 0, kPassesAhead);
  }

  template <typename Source, typename Done>
  SYMM_INLINE void Take(const Chunk& chunk, const Source& source, Done done) {
    if constexpr (!Block::kLean) {
      if (args_.row_threads == 0) return NormInPasses(chunk, source, done);
    }
    spread() ? NormHeldSegment(chunk, source, done) : NormHeldRows(chunk, source, done);
  }

  template <typename SourceOf, typename Done>
  SYMM_INLINE void TakeSlices(const Slices& slices, SourceOf of, Done done) {
    Take(slices.chunk, Joined<SourceOf>{of, slices.bytes}, done);
  }

 private:
  using Norm = RmsNorm<Block, kType>;
  static constexpr int kHeld =
      std::min<int>(NormArguments::kMaxHeldBytes / 16 / kThreads, Block::kMostDepth);
  static constexpr uint32_t kWarps = kMaxThreads / 32;
  // How far ahead a block fetches. With more, rows push each other out of the cache.
  static constexpr uint32_t kPassesAhead = 2;

  // A source: a chunk's slices, end to end.
  template <typename SourceOf>
  struct Joined {
    using Slice = std::invoke_result_t<SourceOf, int>;
    static constexpr int kDepth = Slice::kDepth;
    using Loaded = Slice::Loaded;
    SourceOf of;
    uint32_t slice;

    template <typename Cell>
    SYMM_INLINE Loaded Load(Cell cell) const {
      const uint32_t owner = Block::Divide(cell.offset / 16, slice / 16);
      return of(static_cast<int>(owner)).Load(cell.MovedTo(cell.offset - owner * slice));
    }
    template <typename Cell>
    SYMM_INLINE Vector Get(Cell cell, Loaded& loaded) const {
      const uint32_t owner = Block::Divide(cell.offset / 16, slice / 16);
      return of(static_cast<int>(owner)).Get(cell.MovedTo(cell.offset - owner * slice), loaded);
    }
  };

  SYMM_INLINE bool spread() const { return Block::kLean ? Block::kOneChunk : args_.spread; }

  // Of this rank's own input or residual.
  SYMM_INLINE void Prefetch(const std::byte* matrix, const Chunk& chunk, uint32_t start,
                            uint32_t passes) const {
    if (spread() || matrix == nullptr || args_.row_threads == 0 || start >= chunk.bytes) return;
    block_.InFirstThread([&] {
      Block::Prefetch(matrix + chunk.at + start,
                      Min(passes * args_.held_rows * args_.row_bytes, chunk.bytes - start));
    });
  }

  // One thread's cells of a row.
  struct Cellwise {
    Vector weights[kHeld];
    Vector values[kHeld];  // The residuals, and then the new ones.
  };

  // f(i, cell) for those of the thread that starts at `column`, in a row of `width`.
  template <typename F>
  SYMM_INLINE void ForEachHeld(uint32_t column, uint32_t width, F f) const {
    Unrolled<kHeld>(kHeld, [&](int i) {
      const uint32_t offset = column + i * args_.row_threads * 16;
      if (offset < width) f(i, WholeCell<Block>{offset});
    });
  }

  // Turns a residual into the new one, which it writes. Gives its squares.
  template <typename Cell>
  SYMM_INLINE float AddResidual(const Chunk& chunk, Cell cell, const Vector& sum,
                                Vector& value) const {
    value = Norm::Add(sum, value);
    cell.WriteOnce(args_.new_residual + chunk.at, value);
    return Norm::Squares(value);
  }

  template <typename Source, typename Done>
  SYMM_INLINE void NormHeldSegment(const Chunk& chunk, const Source& source, Done done) {
    const Norm norm(args_);
    Held<Block, Cellwise> threads = {};
    const auto for_each = [&](auto f) {
      block_.ForEachThread(args_.threads, [&](uint32_t thread, int slot) {
        ForEachHeld(
            thread * 16, thread < args_.row_threads ? chunk.bytes : 0,
            [&](int i, auto cell) { f(threads[slot].values[i], threads[slot].weights[i], cell); });
      });
    };
    float squares = 0;
    for_each([&](Vector& value, Vector& weight, auto cell) {
      value = norm.ReadResidual(chunk.at, cell);
      weight = cell.Read(args_.weight + chunk.column);
      auto loaded = source.Load(cell);
      squares += AddResidual(chunk, cell, source.Get(cell, loaded), value);
    });
    const float factor =
        norm.Factor(segment_sum_.Total(exchange_, segment_, squares, partials_, done));
    for_each([&](const Vector& value, const Vector& weight, auto cell) {
      norm.Write(chunk.at, cell, value, factor, weight);
    });
  }

  // In each pass the threads hold some rows. If they have the registers, the next are on their way.
  template <typename Source, typename Done>
  SYMM_INLINE void NormHeldRows(const Chunk& chunk, const Source& source, Done done) {
    constexpr bool kAhead = Source::kDepth > 1 && Block::kMostDepth > 1 &&
                            sizeof(typename Source::Loaded) <= 2 * sizeof(Vector);
    struct Thread : Cellwise {
      uint32_t row;
      uint32_t column;
      Vector next_residuals[kHeld];
      Source::Loaded next_sums[kHeld];
    };
    const Norm norm(args_);
    Held<Block, Thread> threads = {};
    const uint32_t pass_bytes = args_.held_rows * args_.row_bytes;
    const auto for_each = [&](const Thread& my, uint32_t pass, auto f) {
      const uint32_t start = pass + my.row * args_.row_bytes;
      const bool has_row = my.row < args_.held_rows && start < chunk.bytes;
      ForEachHeld(my.column, has_row ? args_.row_bytes : 0,
                  [&](int i, auto cell) { f(i, cell.MovedTo(start + cell.offset)); });
    };
    const auto load_ahead = [&](Thread& my, uint32_t pass) {
      if constexpr (kAhead) {
        for_each(my, pass, [&](int i, auto cell) {
          my.next_sums[i] = source.Load(cell);
          my.next_residuals[i] = norm.ReadResidual(chunk.at, cell);
        });
      }
    };

    block_.ForEachThread(args_.threads, [&](uint32_t thread, int slot) {
      Thread& my = threads[slot];
      my.row = Block::Divide(thread, args_.row_threads);
      my.column = (thread - my.row * args_.row_threads) * 16;
      load_ahead(my, 0);
      ForEachHeld(my.column, args_.row_bytes,
                  [&](int i, auto cell) { my.weights[i] = cell.Read(args_.weight); });
    });
    SYMM_NO_UNROLL
    for (uint32_t pass = 0; pass < chunk.bytes; pass += pass_bytes) {
      float* const partials = partials_ + passes_++ % 2 * kWarps;
      block_.ForEachThread(args_.threads, [&](uint32_t thread, int slot) {
        Thread& my = threads[slot];
        float squares = 0;
        Unrolled<kHeld>(kHeld, [&](int i) { my.values[i] = my.next_residuals[i]; });
        for_each(my, pass, [&](int i, auto cell) {
          if constexpr (!kAhead) my.values[i] = norm.ReadResidual(chunk.at, cell);
          auto loaded = kAhead ? my.next_sums[i] : source.Load(cell);
          squares += AddResidual(chunk, cell, source.Get(cell, loaded), my.values[i]);
        });
        load_ahead(my, pass + pass_bytes);
        Block::SumToWarp(partials, thread, squares);
      });
      Prefetch(args_.residual, chunk, pass + kPassesAhead * pass_bytes, 1);
      if (args_.direct == abi::Algorithm::kOneShot)
        Prefetch(args_.input, chunk, pass + kPassesAhead * pass_bytes, 1);
      if (pass + pass_bytes >= chunk.bytes) done();
      block_.Any(false);
      block_.ForEachThread(args_.threads, [&](uint32_t /*thread*/, int slot) {
        const Thread& my = threads[slot];
        const uint32_t warps = my.row < args_.held_rows ? args_.row_threads / 32 : 0;
        const float factor = norm.Factor(Block::SumOfFew(partials + my.row * warps, warps));
        for_each(my, pass, [&](int i, auto cell) {
          norm.Write(chunk.at, cell, my.values[i], factor, my.weights[i]);
        });
      });
    }
  }

  // Any rows at any alignment: the new residual is written, and then read twice.
  template <typename Source, typename Done>
  SYMM_INLINE void NormInPasses(const Chunk& chunk, const Source& source, Done done) {
    const Norm norm(args_);
    struct Addends {
      Source::Loaded sum;
      Vector residual;
    };
    block_.Together([&](uint32_t first, uint32_t stride) {
      ForEachCell<Block, Source::kDepth >= 4 ? 2 : 1>(
          Cells{first, stride, chunk.bytes, args_.aligned()},
          [&](auto cell) { return Addends{source.Load(cell), norm.ReadResidual(chunk.at, cell)}; },
          [&](auto cell, Addends& addends) {
            cell.Write(args_.new_residual + chunk.at,
                       Norm::Add(source.Get(cell, addends.sum), addends.residual));
          });
    });
    done();
    block_.Any(false);
    if (args_.spread) {
      float squares = 0;
      block_.Together([&](uint32_t first, uint32_t stride) {
        squares = SumSquares(args_, chunk.at, {first, stride, chunk.bytes, args_.aligned()});
      });
      squares = segment_sum_.Total(exchange_, segment_, squares, partials_, [] {});
      block_.Together([&](uint32_t first, uint32_t stride) {
        WriteRow(args_, chunk, {first, stride, chunk.bytes, args_.aligned()}, squares);
      });
    } else if (args_.segments == 1) {
      NormStoredRows(block_, args_, chunk.at, chunk.bytes / args_.row_bytes, partials_);
    } else if (chunk.column + chunk.bytes == args_.row_bytes) {
      NormStoredRows(block_, args_, chunk.at - chunk.column, 1, partials_);
    }
  }

  SYMM_COLD static void NormStoredRows(Block block, const NormArguments& args, uint64_t at,
                                       uint32_t rows, float* partials) {
    const auto warps_of = [](uint32_t stride) { return (stride + 31) / 32; };
    block.ForEachRow(rows, [&](int row, uint32_t first, uint32_t stride) {
      const float squares = Block::SumInWarp(SumSquares(
          args, at + row * args.row_bytes, {first, stride, args.row_bytes, args.aligned()}));
      if (first % 32 == 0) partials[row * warps_of(stride) + first / 32] = squares;
    });
    block.Any(false);
    block.ForEachRow(rows, [&](int row, uint32_t first, uint32_t stride) {
      WriteRow(args, {at + row * args.row_bytes, args.row_bytes},
               {first, stride, args.row_bytes, args.aligned()},
               Block::SumOfFew(partials + row * warps_of(stride), warps_of(stride)));
    });
  }

  SYMM_COLD static float SumSquares(const NormArguments& args, uint64_t at, Cells cells) {
    float squares = 0;
    ForEachCell<Block, 4>(
        cells, [&](auto cell) { return cell.Read(args.new_residual + at); },
        [&](auto, const Vector& added) { squares += Norm::Squares(added); });
    return squares;
  }

  SYMM_COLD static void WriteRow(const NormArguments& args, Chunk row, Cells cells, float squares) {
    struct Factors {
      Vector added;
      Vector weight;
    };
    const Norm norm(args);
    const float factor = norm.Factor(squares);
    ForEachCell<Block, 2>(
        cells,
        [&](auto cell) {
          return Factors{cell.Read(args.new_residual + row.at),
                         cell.Read(args.weight + row.column)};
        },
        [&](auto cell, const Factors& read) {
          norm.Write(row.at, cell, read.added, factor, read.weight);
        });
  }

  Exchange<Block, kRanks>& exchange_;
  const Block block_;
  const NormArguments& args_;
  float* const partials_;
  const uint32_t row_;  // These two are for a block that has one segment.
  const uint32_t segment_;
  SegmentSum<Block> segment_sum_;
  uint32_t passes_ = 0;  // Its parity picks the partial sums that no thread is still reading.
};

// A lean kernel takes only what its threads can hold: segments if it is for one chunk, or else
// rows.
template <abi::DataType kType, int kRanks, typename Ways>
struct AllReduceNorm {
  using Arguments = NormArguments;
  static constexpr uint32_t kThreads = Ways::kThreads;

  static bool Takes(const Arguments& args) {
    return Ways::Takes(args, kRanks) && args.arithmetic.type == kType &&
           (!Ways::kLean || TakesLeanly(args));
  }
  static bool TakesLeanly(const Arguments& args) {
    return args.holds_rows() && args.spread == Ways::kOneChunk &&
           std::min(args.chunk_bytes, args.row_bytes) <= Ways::kDepth * kThreads * 16;
  }

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    using Own = decltype(BlockFor<Ways>(block));
    SYMM_SHARED float partials[NormArguments::kMaxChunkRows];
    Exchange<Own, kRanks> exchange(BlockFor<Ways>(block), args);
    NormResults<Own, kType, kRanks, kThreads> epilogue(exchange, args, partials);
    Reduce<Ways>(exchange, TypedSum<Block, kType>(args.arithmetic), epilogue);
    epilogue.End();
  }
};

}  // namespace symm::kernels

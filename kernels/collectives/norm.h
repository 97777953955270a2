// All-reduce, residual and RMSNorm, as an epilogue of reduction.h. Each rank norms all rows, with
// its own residual and weight, so the links carry no more than in a plain all-reduce.
//
// A chunk is whole rows. A few rows are instead cut into segments, one a block, so that more blocks
// share the work. A row too long for one chunk is one block's, a segment at a time.
#pragma once

#include "kernels/arithmetic/float_sum.h"
#include "kernels/arithmetic/rms_norm.h"
#include "kernels/collectives/reduction.h"
#include "kernels/collectives/stored_norm.h"
#include "kernels/protocol/segment_sum.h"

namespace symm::kernels {

// The threads hold only the forms up to kForm.
template <typename Block, abi::DataType kType, int kRanks, uint32_t kThreads, NormForm kForm>
class NormResults {
 public:
  static constexpr bool kAnyForm = kForm == NormForm::kAny;
  using Tally = std::conditional_t<Block::kLean && !kAnyForm, float, SquaresAndPeak>;

  static constexpr bool kToAll = true;
  static constexpr bool kOnlyAllReduces = true;
  static constexpr bool kOnlyStores = false;

  // `partials` is SYMM_SHARED, with room for kMaxChunkRows.
  SYMM_INLINE NormResults(Exchange<Block, kRanks>& exchange, const NormArguments& args,
                          Tally* partials)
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
      if (args_.row_threads == 0 || args_.form() > kForm) return NormInPasses(chunk, source, done);
    }
    spread() ? NormHeldSegment(chunk, source, done) : NormHeldRows(chunk, source, done);
  }

  template <typename SourceOf, typename Done>
  SYMM_INLINE void TakeSlices(const Slices& slices, SourceOf of, Done done) {
    Take(slices.chunk, Joined<SourceOf>{of, slices.bytes}, done);
  }

 private:
  using Norm = RmsNorm<Block, kType, kForm>;
  using Scaling = Norm::Scaling;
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
    float peaks[kHeld];
  };

  // f(i, cell) for those of the thread that starts at `column`, in a row of `width`.
  template <typename F>
  SYMM_INLINE void ForEachHeld(uint32_t column, uint32_t width, F f) const {
    Unrolled<kHeld>(kHeld, [&](int i) {
      const uint32_t offset = column + i * args_.row_threads * 16;
      if (offset < width) f(i, WholeCell<Block>{offset});
    });
  }

  // Turns a residual into the new one, which it writes.
  template <typename Cell>
  SYMM_INLINE Tally AddResidual(const Norm& norm, const Chunk& chunk, uint32_t column, Cell cell,
                                const Vector& sum, Cellwise& my, int i) const {
    my.values[i] = Norm::Add(sum, my.values[i]);
    cell.WriteOnce(args_.new_residual + chunk.at, my.values[i]);
    const SquaresAndPeak measured = norm.Measure(column, cell, my.values[i], my.weights[i]);
    my.peaks[i] = measured.peak;
    if constexpr (std::is_same_v<Tally, float>) {
      return measured.squares;
    } else {
      return measured;
    }
  }

  // Rows and segments start on tiles, so a group's cells are those of neighbours in one warp.
  template <typename Threads, typename Cell>
  SYMM_INLINE static void WriteHeld(const Norm& norm, const Chunk& chunk, uint32_t column,
                                    Cell cell, Scaling scaling, const Threads& threads, int slot,
                                    int i) {
    if (norm.scales_groups()) {
      scaling.peak = Block::template MaxInLanes<Norm::kGroupCells>(
          slot, [&](int other) { return threads[other].peaks[i]; });
    }
    norm.Write(chunk.at, column, cell, threads[slot].values[i], scaling, threads[slot].weights[i]);
  }

  template <typename Source, typename Done>
  SYMM_INLINE void NormHeldSegment(const Chunk& chunk, const Source& source, Done done) {
    const Norm norm(args_);
    Held<Block, Cellwise> threads = {};
    const auto for_each = [&](auto f) {
      block_.ForEachThread(args_.threads, [&](uint32_t thread, int slot) {
        ForEachHeld(thread * 16, thread < args_.row_threads ? chunk.bytes : 0,
                    [&](int i, auto cell) { f(slot, i, chunk.column + cell.offset, cell); });
      });
    };
    Tally tally{};
    for_each([&](int slot, int i, uint32_t column, auto cell) {
      Cellwise& my = threads[slot];
      my.values[i] = norm.ReadResidual(chunk.at, cell);
      my.weights[i] = norm.ReadWeight(chunk.column, cell);
      auto loaded = source.Load(cell);
      tally = tally + AddResidual(norm, chunk, column, cell, source.Get(cell, loaded), my, i);
    });
    const Scaling scaling =
        norm.ScalingOf(segment_sum_.Total(exchange_, segment_, tally, partials_, done));
    for_each([&](int slot, int i, uint32_t column, auto cell) {
      WriteHeld(norm, chunk, column, cell, scaling, threads, slot, i);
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
                  [&](int i, auto cell) { f(i, cell.offset, cell.MovedTo(start + cell.offset)); });
    };
    const auto load_ahead = [&](Thread& my, uint32_t pass) {
      if constexpr (kAhead) {
        for_each(my, pass, [&](int i, uint32_t /*column*/, auto cell) {
          my.next_sums[i] = source.Load(cell);
          my.next_residuals[i] = norm.ReadResidual(chunk.at, cell);
        });
      }
    };
    // Where only the output needs them, each pass reads them from L1. Holding them would spill
    // registers. A thread with no cell reads the last, so that none is kept from the pass before.
    const auto read_weights = [&](Thread& my) {
      Unrolled<kHeld>(kHeld, [&](int i) {
        const uint32_t column = Min(my.column + i * args_.row_threads * 16, args_.row_bytes - 16);
        my.weights[i] = norm.ReadWeight(0, WholeCell<Block>{column});
      });
    };

    block_.ForEachThread(args_.threads, [&](uint32_t thread, int slot) {
      Thread& my = threads[slot];
      my.row = Block::Divide(thread, args_.row_threads);
      my.column = (thread - my.row * args_.row_threads) * 16;
      load_ahead(my, 0);
      if constexpr (kAnyForm) read_weights(my);
    });
    SYMM_NO_UNROLL
    for (uint32_t pass = 0; pass < chunk.bytes; pass += pass_bytes) {
      Tally* const partials = partials_ + passes_++ % 2 * kWarps;
      block_.ForEachThread(args_.threads, [&](uint32_t thread, int slot) {
        Thread& my = threads[slot];
        Tally tally{};
        Unrolled<kHeld>(kHeld, [&](int i) { my.values[i] = my.next_residuals[i]; });
        for_each(my, pass, [&](int i, uint32_t column, auto cell) {
          if constexpr (!kAhead) my.values[i] = norm.ReadResidual(chunk.at, cell);
          auto loaded = kAhead ? my.next_sums[i] : source.Load(cell);
          tally = tally + AddResidual(norm, chunk, column, cell, source.Get(cell, loaded), my, i);
        });
        load_ahead(my, pass + pass_bytes);
        Block::SumToWarp(partials, thread, tally);
      });
      Prefetch(args_.residual, chunk, pass + kPassesAhead * pass_bytes, 1);
      if (args_.direct == abi::Algorithm::kOneShot)
        Prefetch(args_.input, chunk, pass + kPassesAhead * pass_bytes, 1);
      if (pass + pass_bytes >= chunk.bytes) done();
      block_.Any(false);
      block_.ForEachThread(args_.threads, [&](uint32_t /*thread*/, int slot) {
        Thread& my = threads[slot];
        if constexpr (!kAnyForm) read_weights(my);
        const uint32_t warps = my.row < args_.held_rows ? args_.row_threads / 32 : 0;
        const Scaling scaling = norm.ScalingOf(Block::SumOfFew(partials + my.row * warps, warps));
        for_each(my, pass, [&](int i, uint32_t column, auto cell) {
          WriteHeld(norm, chunk, column, cell, scaling, threads, slot, i);
        });
      });
    }
  }

  template <typename Source, typename Done>
  SYMM_INLINE void NormInPasses(const Chunk& chunk, const Source& source, Done done) {
    using Stored = StoredNorm<Block, kType>;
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
      Tally tally{};
      block_.Together([&](uint32_t first, uint32_t stride) {
        tally = Stored::Measure(args_, chunk, first, stride);
      });
      tally = segment_sum_.Total(exchange_, segment_, tally, partials_, [] {});
      block_.Together([&](uint32_t first, uint32_t stride) {
        Stored::Write(args_, chunk, first, stride, tally);
      });
    } else if (args_.segments == 1) {
      Stored::NormRows(block_, args_, chunk.at, chunk.bytes / args_.row_bytes, partials_);
    } else if (chunk.column + chunk.bytes == args_.row_bytes) {
      Stored::NormRows(block_, args_, chunk.at - chunk.column, 1, partials_);
    }
  }

  Exchange<Block, kRanks>& exchange_;
  const Block block_;
  const NormArguments& args_;
  Tally* const partials_;
  const uint32_t row_;  // These two are for a block that has one segment.
  const uint32_t segment_;
  SegmentSum<Block, Tally> segment_sum_;
  uint32_t passes_ = 0;  // Its parity picks the partial sums that no thread is still reading.
};

// A lean kernel takes only what its threads can hold: segments if it is for one chunk, or else
// rows.
template <abi::DataType kType, int kRanks, typename Ways, NormForm kForm = NormForm::kScaled>
struct AllReduceNorm {
  using Arguments = NormArguments;
  static constexpr uint32_t kThreads = Ways::kThreads;

  static bool Takes(const Arguments& args) {
    return Ways::Takes(args, kRanks) && args.arithmetic.type == kType &&
           (Ways::kLean ? TakesLeanly(args) : kForm != NormForm::kAny || args.form() == kForm);
  }
  static bool TakesLeanly(const Arguments& args) {
    return args.form() <= kForm && args.holds_rows() && args.spread == Ways::kOneChunk &&
           std::min(args.chunk_bytes, args.row_bytes) <= Ways::kDepth * kThreads * 16;
  }

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    using Own = decltype(BlockFor<Ways>(block));
    using Results = NormResults<Own, kType, kRanks, kThreads, kForm>;
    SYMM_SHARED typename Results::Tally partials[NormArguments::kMaxChunkRows];
    Exchange<Own, kRanks> exchange(BlockFor<Ways>(block), args);
    Results epilogue(exchange, args, partials);
    Reduce<Ways>(exchange, TypedSum<Block, kType>(args.arithmetic), epilogue);
    epilogue.End();
  }
};

}  // namespace symm::kernels

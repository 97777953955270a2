// Reducing a part from every rank.
#pragma once

#include <type_traits>

#include "kernels/arguments.h"
#include "kernels/block/copy.h"

namespace symm::kernels {

// A source: the reduction of the ranks' parts, in rank order. That of rank r starts `offset` past
// starts[r], a SYMM_SHARED table. A group has at most kRanks, or any number if that is 0. With
// kOnce, the cache need not keep the parts.
template <typename Block, int kRanks, bool kOnce, typename Op, typename Layout>
struct MemoryReduction {
  static constexpr int kDepth = kRanks == 0 ? 1 : 8 / Max(kRanks, 1);
  struct Loaded {
    Vector parts[Max(kRanks, 1)];
  };

  const Op& op;
  int ranks;
  std::byte* const* starts;
  uint64_t offset;
  Layout layout;

  SYMM_INLINE const std::byte* PartOf(int rank) const {
    return Block::LoadShared(starts + rank) + offset;
  }

  template <typename Cell>
  SYMM_INLINE Loaded Load(Cell cell) const {
    Loaded loaded{};
    if constexpr (kRanks != 0 && Cell::kWhole) Load(0, ranks, cell, loaded.parts);
    return loaded;
  }

  template <typename Cell>
  SYMM_INLINE Vector Get(Cell cell, const Loaded& loaded) const {
    if constexpr (kRanks != 0 && Cell::kWhole) {
      return op.Combine(ranks, loaded.parts);
    } else {
      constexpr int kBatch = !Cell::kWhole ? 1 : Op::kGeneral ? 4 : 8;
      typename Op::Partial partial;
      SYMM_NO_UNROLL
      for (int first = 0; first < ranks; first += kBatch) {
        Vector batch[kBatch] = {};
        Load(first, Min(kBatch, ranks - first), cell, batch);
        op.Fold(partial, first, Min(kBatch, ranks - first), batch);
      }
      return op.End(partial);
    }
  }

 private:
  template <typename Cell, int kMost>
  SYMM_INLINE void Load(int first, int count, Cell cell, Vector (&parts)[kMost]) const {
    Unrolled<kMost>(count, [&](int i) { parts[i] = Read(PartOf(first + i), cell); });
  }

  template <typename Cell>
  SYMM_INLINE Vector Read(const std::byte* part, Cell cell) const {
    if (!layout.in_rows()) return kOnce ? cell.ReadOnce(part) : cell.Read(part);
    if constexpr (Cell::kWhole) {
      return cell.MovedTo(0).Read(part + layout(cell.offset));
    } else {
      // A row may end after any byte.
      Vector vector{};
      SYMM_NO_UNROLL
      for (uint32_t at = cell.valid; at != 0; --at)
        vector =
            ShiftedIn(vector, Block::template Load<uint8_t>(part + layout(cell.offset + at - 1)));
      return vector;
    }
  }
};

template <typename Block, int kRanks, bool kOnce, typename Op, typename Layout = Contiguous>
SYMM_INLINE auto ReducedInMemory(const Op& op, int ranks, std::byte* const* starts, uint64_t offset,
                                 const Layout& layout = {}) {
  return MemoryReduction<Block, kRanks, kOnce, Op, Layout>{op, ranks, starts, offset, layout};
}

// How the input is laid out from `at` on. Only the general kernels know of rows.
template <typename Op>
SYMM_INLINE auto LayoutAt(const CallArguments& args, uint64_t at, bool in_rows = true) {
  if constexpr (Op::kGeneral) {
    return Rows{at, in_rows ? args.routes.row_bytes : 0, args.size};
  } else {
    return Contiguous();
  }
}

namespace internal {

// For a CPU thread: loops of a fixed length over one range each, which its compiler vectorises.
// Gives how many bytes it has done.
template <typename Block, typename Values, typename Source, typename To>
SYMM_COLD uint32_t SumTiles(const Source& source, const To& to, uint32_t bytes) {
  constexpr uint32_t kVectors = kTileBytes / 16;
  for (uint32_t at = 0; at + kTileBytes <= bytes; at += kTileBytes) {
    Values sums[kVectors];
    Vector tile[kVectors];
    Block::CopyBytes(tile, source.PartOf(0) + at, kTileBytes);
    for (uint32_t v = 0; v < kVectors; ++v) sums[v] = Values::Of(tile[v]);
    for (int rank = 1; rank < source.ranks; ++rank) {
      Block::CopyBytes(tile, source.PartOf(rank) + at, kTileBytes);
      for (uint32_t v = 0; v < kVectors; ++v) {
        const Values values = Values::Of(tile[v]);
        Values::ForEach([&](int i) { sums[v].at[i] += values.at[i]; });
      }
    }
    for (uint32_t v = 0; v < kVectors; ++v) tile[v] = sums[v].Rounded();
    for (int t = 0; t < to.count; ++t) Block::CopyBytes(to.at(t) + at, tile, kTileBytes);
  }
  return bytes / kTileBytes * kTileBytes;
}

}  // namespace internal

// Writes a source's cells to each of `to`, of which there are at most kMost; 0 sets no limit. One
// of them may be one of the source's parts. With kOnce, the cache need not keep them.
template <typename Block, int kMost, bool kOnce, typename Source, typename To>
SYMM_INLINE void Pour(const Cells& cells, const Source& source, const To& to) {
  if constexpr (Block::kOneThread) {
    if constexpr (requires { source.start; }) {
      for (int t = 0; t < to.count; ++t) Block::CopyBytes(to.at(t), source.start, cells.bytes);
      return;
    } else if constexpr (requires { source.op.plain(), source.PartOf(0); }) {
      if (source.op.plain()) {
        uint32_t done = 0;
        source.op.WithType([&]<typename Values>(Values) {
          done = internal::SumTiles<Block, Values>(source, to, cells.bytes);
        });
        for (; done < cells.bytes; done += 16) {
          const PartialCell<Block> cell{done, Min(cells.bytes - done, 16U)};
          const auto loaded = source.Load(cell);
          const Vector sum = source.Get(cell, loaded);
          for (int t = 0; t < to.count; ++t) cell.Write(to.at(t), sum);
        }
        return;
      }
    }
  }
  ForEachVector<Block>(cells, source, [&]<typename Cell>(Cell cell, const Vector& value) {
    UpTo<Cell::kWhole ? kMost : 0>(to.count, [&](int t) {
      kOnce ? cell.WriteOnce(to.at(t), value) : cell.Write(to.at(t), value);
    });
  });
}

}  // namespace symm::kernels

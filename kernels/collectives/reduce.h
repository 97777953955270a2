// Reducing ranges.
#pragma once

#include "kernels/collectives/ranges.h"
#include "kernels/collectives/reductions.h"

namespace symm::kernels {

// What the cache should do with what a reduction has read. Dropping it leaves room for staging.
enum class Sources : uint8_t { kKeep, kDrop };

namespace internal {

// A thread has kSources * kDepth loads in flight before it uses the first.
template <Sources kCache, int kSources, int kDepth, typename Block, typename Op, typename From,
          typename To, typename Layout>
SYMM_INLINE void ReduceVectors(const Block& block, const Op& op, const From& from, const To& to,
                               uint64_t vectors, const Layout& layout) {
  block.template ForEachBatch<kDepth>(vectors, [&](uint64_t index, uint32_t stride) {
    const auto present = [&](int d) { return d == 0 || index + uint64_t{stride} * d < vectors; };
    const auto offset = [&](int d) { return (index + uint64_t{stride} * d) * sizeof(Vector); };
    Accumulator<Op, 4> sums[kDepth];
    int first = 0;
    SYMM_NO_UNROLL
    do {
      Vector loaded[kSources][kDepth] = {};
      SYMM_UNROLL
      for (int s = 0; s < kSources; ++s) {
        SYMM_UNROLL
        for (int d = 0; d < kDepth; ++d) {
          if (first + s < from.count && present(d)) {
            const std::byte* at = from.at(first + s) + layout(offset(d));
            loaded[s][d] =
                kCache == Sources::kKeep ? Block::template Load<Vector>(at) : Block::LoadOnce(at);
          }
        }
      }
      SYMM_UNROLL
      for (int d = 0; d < kDepth; ++d) {
        SYMM_UNROLL
        for (int s = 0; s < kSources; ++s) {
          if (first + s < from.count) sums[d].Fold(op, first + s, loaded[s][d]);
        }
      }
      first += kSources;
    } while (kDepth == 1 && first < from.count);

    Vector results[kDepth];
    SYMM_UNROLL
    for (int d = 0; d < kDepth; ++d) results[d] = sums[d].Result(op);
    int target = 0;
    SYMM_NO_UNROLL
    do {
      Unrolled<kSources>(to.count - target, [&](int t) {
        SYMM_UNROLL
        for (int d = 0; d < kDepth; ++d) {
          if (present(d)) Block::Store(to.at(target + t) + offset(d), results[d]);
        }
      });
      target += kSources;
    } while (kDepth == 1 && target < to.count);
  });
}

// For a CPU thread: loops of a fixed length over one range each, which its compiler vectorises.
// Gives how many bytes it has done.
template <typename Block, typename Op, typename From, typename To>
SYMM_INLINE uint64_t ReduceTiles(const Op& op, const From& from, const To& to, uint64_t bytes) {
  constexpr uint32_t kWords = 128;
  constexpr uint32_t kBytes = kWords * sizeof(uint32_t);
  for (uint64_t at = 0; at + kBytes <= bytes; at += kBytes) {
    typename Op::Partial partials[kWords];
    const auto word = [](const std::byte* tile, uint32_t i) {
      return typename Op::Grain{{Block::template Load<uint32_t>(tile + i * sizeof(uint32_t))}};
    };
    const std::byte* tile = from.at(0) + at;
    for (uint32_t i = 0; i < kWords; ++i) partials[i] = op.Fold(0, {}, word(tile, i));
    for (int s = 1; s < from.count; ++s) {
      tile = from.at(s) + at;
      for (uint32_t i = 0; i < kWords; ++i) partials[i] = op.Fold(s, partials[i], word(tile, i));
    }
    uint32_t results[kWords];
    for (uint32_t i = 0; i < kWords; ++i) results[i] = op.End(partials[i]).at[0];
    for (int t = 0; t < to.count; ++t) Block::CopyBytes(to.at(t) + at, results, kBytes);
  }
  return bytes / kBytes * kBytes;
}

}  // namespace internal

// Reduces `from`, in order, into each of `to`. A range of `to` may be one of `from`, and there are
// no more of them. `layout` is that of `from`.
template <Sources kCache = Sources::kKeep, typename Block, typename Op, typename From, typename To,
          typename Layout = Contiguous>
SYMM_INLINE void Reduce(const Block& block, const Op& op, const From& from, const To& to,
                        uint64_t bytes, bool aligned, const Layout& layout = {}) {
  const uint64_t vectors = aligned ? bytes / sizeof(Vector) : 0;
  uint64_t done = vectors * sizeof(Vector);
  if constexpr (Op::kGeneral) {
    internal::ReduceVectors<kCache, 4, 1>(block, op, from, to, vectors, layout);
  } else if constexpr (Block::kOneThread) {
    done = internal::ReduceTiles<Block>(op, from, to, done);
  } else if (from.count <= 2) {
    internal::ReduceVectors<kCache, 2, 4>(block, op, from, to, vectors, layout);
  } else if (from.count <= 4) {
    internal::ReduceVectors<kCache, 4, 2 * Block::kRoominess>(block, op, from, to, vectors, layout);
  } else if (Block::kRoominess > 1 && from.count <= 8) {
    internal::ReduceVectors<kCache, 8, Block::kRoominess>(block, op, from, to, vectors, layout);
  } else {
    internal::ReduceVectors<kCache, 8, 1>(block, op, from, to, vectors, layout);
  }

  using Unit = Op::Unit;
  using Grain = Op::Grain;
  // A row may end after any element.
  const uint32_t step = Op::kGeneral && !layout.in_rows() ? sizeof(Grain) : op.element_bytes();
  if (done == bytes) return;
  block.template ForEachBatch<1>((bytes - done + step - 1) / step, [&](uint64_t index, uint32_t) {
    const uint64_t offset = done + index * step;
    const uint64_t valid = Op::kGeneral ? Clip(offset, step, bytes) : step;
    Accumulator<Op, sizeof(Grain) / 4> sum;
    SYMM_NO_UNROLL
    for (int s = 0; s < from.count; ++s) {
      sum.Fold(op, s, LoadPiece<Block, Unit, Grain>(from.at(s) + layout(offset), valid, false));
    }
    const Grain result = sum.Result(op);
    SYMM_NO_UNROLL
    for (int t = 0; t < to.count; ++t)
      StorePiece<Block, Unit>(to.at(t) + offset, valid, false, result);
  });
}

// How the input is laid out from `at` on. Only the general kernels know of rows.
template <typename Op>
SYMM_INLINE auto LayoutAt(const CallArguments& args, uint64_t at) {
  if constexpr (Op::kGeneral) {
    return Rows{at, args.routes.row_bytes, args.size};
  } else {
    return Contiguous();
  }
}

}  // namespace symm::kernels

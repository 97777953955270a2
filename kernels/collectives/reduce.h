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

}  // namespace internal

// Reduces `from`, in order, into each of `to`. A range of `to` may be one of `from`, and there are
// no more of them. `layout` is that of `from`.
template <Sources kCache = Sources::kKeep, typename Block, typename Op, typename From, typename To,
          typename Layout = Contiguous>
SYMM_INLINE void Reduce(const Block& block, const Op& op, const From& from, const To& to,
                        uint64_t bytes, bool aligned, const Layout& layout = {}) {
  const uint64_t vectors = aligned ? bytes / sizeof(Vector) : 0;
  if constexpr (Op::kGeneral) {
    internal::ReduceVectors<kCache, 4, 1>(block, op, from, to, vectors, layout);
  } else if (from.count <= 2) {
    internal::ReduceVectors<kCache, 2, 4>(block, op, from, to, vectors, layout);
  } else if (from.count <= 4) {
    internal::ReduceVectors<kCache, 4, 2>(block, op, from, to, vectors, layout);
  } else {
    internal::ReduceVectors<kCache, 8, 1>(block, op, from, to, vectors, layout);
  }

  using Unit = Op::Unit;
  using Grain = Op::Grain;
  // A row may end after any element.
  const uint32_t step = Op::kGeneral && !layout.in_rows() ? sizeof(Grain) : op.element_bytes();
  const uint64_t done = vectors * sizeof(Vector);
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

// Moving and reducing ranges of any length and element alignment, never touching a byte outside.
#pragma once

#include "kernels/collectives/block.h"
#include "kernels/collectives/reductions.h"

namespace symm::kernels {

// The first `valid` bytes of a piece, and zeros for the rest.
template <typename Block, typename Unit, typename Piece>
SYMM_INLINE Piece LoadPiece(const std::byte* from, uint64_t valid, bool aligned) {
  if (aligned && valid >= sizeof(Piece)) return Block::template Load<Piece>(from);
  Piece piece{};
  SYMM_UNROLL
  for (uint32_t at = 0; at < sizeof(Piece); at += sizeof(Unit)) {
    if (at < valid)
      piece.at[at / 4] |= uint32_t{Block::template Load<Unit>(from + at)} << at % 4 * 8;
  }
  return piece;
}

template <typename Block, typename Unit, typename Piece>
SYMM_INLINE void StorePiece(std::byte* to, uint64_t valid, bool aligned, const Piece& piece) {
  if (aligned && valid >= sizeof(Piece)) {
    Block::Store(to, piece);
    return;
  }
  SYMM_UNROLL
  for (uint32_t at = 0; at < sizeof(Piece); at += sizeof(Unit)) {
    if (at < valid) Block::Store(to + at, static_cast<Unit>(piece.at[at / 4] >> at % 4 * 8));
  }
}

// `count` ranges of equal length; at(i) is where range i starts.
template <typename At>
struct Ranges {
  int count;
  At at;
};

template <typename At>
SYMM_INLINE Ranges<At> RangesAt(int count, At at) {
  return {count, at};
}

template <typename Byte>
SYMM_INLINE auto OneRange(Byte* start) {
  return RangesAt(1, [start](int) { return start; });
}

// What the cache should do with what a reduction has read. Dropping it leaves room for staging.
enum class Sources : uint8_t { kKeep, kDrop };

// The slice of a chunk of `bytes`: a short last chunk is shared out evenly too.
SYMM_INLINE uint32_t SliceOf(uint32_t bytes, uint32_t ranks) {
  return (bytes + ranks * 16 - 1) / (ranks * 16) * 16;
}

namespace internal {

// A thread has kSources * kDepth loads in flight before it uses the first.
template <typename Op, Sources kCache, int kSources, int kDepth, typename Block, typename From,
          typename To>
SYMM_INLINE void ReduceVectors(const Block& block, const From& from, const To& to,
                               uint64_t vectors) {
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
            const std::byte* at = from.at(first + s) + offset(d);
            loaded[s][d] =
                kCache == Sources::kKeep ? Block::template Load<Vector>(at) : Block::LoadOnce(at);
          }
        }
      }
      SYMM_UNROLL
      for (int d = 0; d < kDepth; ++d) {
        SYMM_UNROLL
        for (int s = 0; s < kSources; ++s) {
          if (first + s < from.count) sums[d].Fold(first + s, loaded[s][d]);
        }
      }
      first += kSources;
    } while (kDepth == 1 && first < from.count);

    Vector results[kDepth];
    SYMM_UNROLL
    for (int d = 0; d < kDepth; ++d) results[d] = sums[d].Result();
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
// no more of them.
template <typename Op, Sources kCache = Sources::kKeep, typename Block, typename From, typename To>
SYMM_INLINE void Reduce(const Block& block, const From& from, const To& to, uint64_t bytes,
                        bool aligned) {
  const uint64_t vectors = aligned ? bytes / sizeof(Vector) : 0;
  if (from.count <= 2) {
    internal::ReduceVectors<Op, kCache, 2, 4>(block, from, to, vectors);
  } else if (from.count <= 4) {
    internal::ReduceVectors<Op, kCache, 4, 2>(block, from, to, vectors);
  } else {
    internal::ReduceVectors<Op, kCache, 8, 1>(block, from, to, vectors);
  }

  using Unit = Op::Unit;
  const uint64_t done = vectors * sizeof(Vector);
  block.template ForEachBatch<1>((bytes - done) / sizeof(Unit), [&](uint64_t index, uint32_t) {
    const uint64_t offset = done + index * sizeof(Unit);
    Accumulator<Op, 1> sum;
    SYMM_NO_UNROLL
    for (int s = 0; s < from.count; ++s) {
      sum.Fold(s, {{Block::template Load<Unit>(from.at(s) + offset)}});
    }
    SYMM_NO_UNROLL
    for (int t = 0; t < to.count; ++t) {
      Block::Store(to.at(t) + offset, static_cast<Unit>(sum.Result().at[0]));
    }
  });
}

// Copies `bytes` from from(offset) to to(offset). Both must be contiguous within 16 bytes.
template <typename Unit, typename Block, typename From, typename To>
SYMM_INLINE void Copy(const Block& block, From from, To to, uint32_t bytes, bool aligned) {
  constexpr uint32_t kDepth = 4;
  const uint32_t done = aligned ? bytes / 16 * 16 : 0;
  block.template ForEachBatch<kDepth>(done / 16, [&](uint64_t index, uint32_t stride) {
    const auto offset = [&](uint32_t d) {
      return (static_cast<uint32_t>(index) + stride * d) * 16;
    };
    Vector loaded[kDepth] = {};
    SYMM_UNROLL
    for (uint32_t d = 0; d < kDepth; ++d) {
      if (offset(d) < done) loaded[d] = Block::LoadOnce(from(offset(d)));
    }
    SYMM_UNROLL
    for (uint32_t d = 0; d < kDepth; ++d) {
      if (offset(d) < done) Block::Store(to(offset(d)), loaded[d]);
    }
  });
  constexpr uint32_t kUnitBytes = sizeof(Unit);
  block.ForEach((bytes - done) / kUnitBytes, [&](uint32_t index) {
    const uint32_t offset = done + index * kUnitBytes;
    Block::Store(to(offset), Block::template Load<Unit>(from(offset)));
  });
}

}  // namespace symm::kernels

// Ranges of any length and element alignment, never touching a byte outside.
#pragma once

#include "kernels/collectives/block.h"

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

// The slice of a chunk of `bytes`: a short last chunk is shared out evenly too.
SYMM_INLINE uint32_t SliceOf(uint32_t bytes, uint32_t ranks) {
  return (bytes + ranks * 16 - 1) / (ranks * 16) * 16;
}

// Where a byte of a part lies, counted from the part's start.
struct Contiguous {
  SYMM_INLINE static bool in_rows() { return false; }
  SYMM_INLINE uint64_t operator()(uint64_t offset) const { return offset; }
};

// The same from `start` on, for a part that is one run of `row_bytes` in every `ranks`. Zero
// `row_bytes` means contiguous.
struct Rows {
  uint64_t start;
  uint64_t row_bytes;
  int ranks;

  SYMM_INLINE bool in_rows() const { return row_bytes != 0; }
  SYMM_INLINE uint64_t operator()(uint64_t offset) const {
    return in_rows() ? offset + (start + offset) / row_bytes * row_bytes * (ranks - 1) : offset;
  }
};

}  // namespace symm::kernels

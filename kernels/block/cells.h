// Ranges of any length and alignment, taken 16 bytes at a time, never touching a byte outside.
//
// A cell is a vector's place in a range. Code that is generic over cells is compiled twice: for the
// whole, aligned ones, and out of their way for the rest.
#pragma once

#include <type_traits>

#include "kernels/block/block.h"

namespace symm::kernels {

// Moves a vector's bytes up, to put `unit` below them.
template <typename Unit>
SYMM_INLINE Vector ShiftedIn(const Vector& value, Unit unit) {
  constexpr int kBits = sizeof(Unit) * 8;
  Vector shifted{};
  Unrolled<4>(4, [&](int i) {
    const uint32_t below = i == 0 ? uint32_t{unit} << (32 - kBits) : value.at[(i + 3) % 4];
    shifted.at[i] = static_cast<uint32_t>((uint64_t{value.at[i]} << 32 | below) >> (32 - kBits));
  });
  return shifted;
}

template <typename Block>
struct WholeCell {
  static constexpr bool kWhole = true;
  uint32_t offset;

  SYMM_INLINE WholeCell MovedTo(uint32_t other) const { return {other}; }
  SYMM_INLINE Vector Read(const std::byte* range) const {
    return Block::template Load<Vector>(range + offset);
  }
  SYMM_INLINE Vector ReadOnce(const std::byte* range) const {
    return Block::LoadOnce(range + offset);
  }
  SYMM_INLINE void Write(std::byte* range, const Vector& value) const {
    Block::Store(range + offset, value);
  }
  SYMM_INLINE void WriteOnce(std::byte* range, const Vector& value) const {
    Block::StoreOnce(range + offset, value);
  }
};

// What lies past the range's end reads as zeros, and is not written.
template <typename Block>
struct PartialCell {
  static constexpr bool kWhole = false;
  uint32_t offset;
  uint32_t valid;

  SYMM_INLINE PartialCell MovedTo(uint32_t other) const { return {other, valid}; }
  SYMM_INLINE Vector Read(const std::byte* range) const {
    Vector value{};
    InUnits(range + offset, [&]<typename Unit>(Unit, uint32_t at) {
      value =
          ShiftedIn(value, Block::template Load<Unit>(range + offset + valid - sizeof(Unit) - at));
    });
    return value;
  }
  SYMM_INLINE Vector ReadOnce(const std::byte* range) const { return Read(range); }
  SYMM_INLINE void Write(std::byte* range, Vector value) const {
    InUnits(range + offset, [&]<typename Unit>(Unit, uint32_t at) {
      Block::Store(range + offset + at, static_cast<Unit>(value.at[0]));
      Unrolled<4>(4, [&](int i) {
        const uint64_t pair = value.at[i] | uint64_t{i < 3 ? value.at[(i + 1) % 4] : 0} << 32;
        value.at[i] = static_cast<uint32_t>(pair >> sizeof(Unit) * 8);
      });
    });
  }
  SYMM_INLINE void WriteOnce(std::byte* range, const Vector& value) const { Write(range, value); }

 private:
  // f(unit, at) over the valid bytes. The loops stay rolled, since every kernel has many of them.
  template <typename F>
  SYMM_INLINE void InUnits(const std::byte* start, F f) const {
    const bool in_words = (reinterpret_cast<uint64_t>(start) | valid) % 4 == 0;
    SYMM_NO_UNROLL
    for (uint32_t at = 0; in_words && at < valid; at += 4) f(uint32_t{}, at);
    SYMM_NO_UNROLL
    for (uint32_t at = 0; !in_words && at < valid; ++at) f(uint8_t{}, at);
  }
};

// A whole cell that may be padding.
template <typename Block>
struct PaddedCell {
  static constexpr bool kWhole = true;
  uint32_t offset;
  bool present;

  SYMM_INLINE PaddedCell MovedTo(uint32_t other) const { return {other, present}; }
  SYMM_INLINE Vector Read(const std::byte* range) const {
    return present ? WholeCell<Block>{offset}.Read(range) : Vector{};
  }
  SYMM_INLINE Vector ReadOnce(const std::byte* range) const {
    return present ? WholeCell<Block>{offset}.ReadOnce(range) : Vector{};
  }
  SYMM_INLINE void WriteOnce(std::byte* range, const Vector& value) const {
    if (present) WholeCell<Block>{offset}.WriteOnce(range, value);
  }
};

// The cells first, first + stride, ... of a range.
struct Cells {
  uint32_t first;
  uint32_t stride;
  uint32_t bytes;
  bool aligned;
};

// The same, followed by empty ones up to `end`.
struct PaddedCells : Cells {
  uint32_t end;
};

// use(cell, load(cell)) for each, with kDepth loads in flight.
template <typename Block, int kDepth, typename Range, typename Load, typename Use>
SYMM_INLINE void ForEachCell(const Range& cells, Load load, Use use) {
  constexpr bool kPadded = std::is_same_v<Range, PaddedCells>;
  uint32_t end = cells.bytes;
  if constexpr (kPadded) end = cells.end;
  const auto cell_at = [&](uint32_t offset) {
    if constexpr (kPadded) {
      return PaddedCell<Block>{offset, offset < cells.bytes};
    } else {
      return WholeCell<Block>{offset};
    }
  };
  uint32_t whole = end;
  if (!Block::kLean && (!cells.aligned || cells.bytes % 16 != 0))
    whole = cells.aligned ? cells.bytes / 16 * 16 : 0;
  InBatches<kDepth>(
      cells.first * 16, cells.stride * 16, whole,
      [&](uint32_t offset) { return load(cell_at(offset)); },
      [&](uint32_t offset, auto& loaded) { use(cell_at(offset), loaded); });
  if constexpr (!Block::kLean) {
    SYMM_NO_UNROLL
    for (uint32_t offset = whole + cells.first * 16; offset < end; offset += cells.stride * 16) {
      const PartialCell<Block> cell{offset, Clip(offset, 16, cells.bytes)};
      auto loaded = load(cell);
      use(cell, loaded);
    }
  }
}

// A *source* gives a range's vectors in two steps, so that several can be on their way:
//
//   Loaded Load(cell)           starts the loads
//   Vector Get(cell, loaded)    waits for them
//   kDepth                      how many a thread has the registers for
//
// This calls use(cell, vector) for each of its cells.
template <typename Block, typename Range, typename Source, typename Use>
SYMM_INLINE void ForEachVector(const Range& cells, const Source& source, Use use) {
  ForEachCell<Block, Min(Source::kDepth, Block::kMostDepth)>(
      cells, [&](auto cell) { return source.Load(cell); },
      [&](auto cell, auto& loaded) { use(cell, source.Get(cell, loaded)); });
}

// A source: a range of memory.
template <int kInFlight = 8>
struct InMemory {
  static constexpr int kDepth = kInFlight;
  using Loaded = Vector;
  const std::byte* start;

  template <typename Cell>
  SYMM_INLINE Vector Load(Cell cell) const {
    return cell.ReadOnce(start);
  }
  template <typename Cell>
  SYMM_INLINE Vector Get(Cell /*cell*/, const Vector& loaded) const {
    return loaded;
  }
};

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

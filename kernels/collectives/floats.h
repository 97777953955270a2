// Arithmetic in fp32 on the three common float types, and the loop over a row that goes with it.
#pragma once

#include "kernels/collectives/ranges.h"
#include "kernels/collectives/reductions.h"

namespace symm::kernels {

// A vector's elements, widened.
template <typename Op>
struct Floats {
  static constexpr int kCount = Op::kPacked ? 8 : 4;

  SYMM_INLINE static Floats Of(const Vector& words) {
    Floats floats{};
    Unrolled<4>(4, [&](int i) {
      const auto partial = Op::Fold(0, {}, {{words.at[i]}});
      if constexpr (Op::kPacked) {
        floats.at[2 * i] = partial.low;
        floats.at[2 * i + 1] = partial.high;
      } else {
        floats.at[i] = partial;
      }
    });
    return floats;
  }

  SYMM_INLINE Vector Rounded() const {
    Vector words{};
    Unrolled<4>(4, [&](int i) {
      if constexpr (Op::kPacked) {
        words.at[i] = Op::End({at[2 * i], at[2 * i + 1]}).at[0];
      } else {
        words.at[i] = Op::End(at[i]).at[0];
      }
    });
    return words;
  }

  template <typename F>
  SYMM_INLINE static void ForEach(F f) {
    Unrolled<kCount>(kCount, f);
  }

  float at[kCount];
};

// A vector's place in a row. What lies past the row's end reads as zeros, and is not written.
template <typename Block, typename Unit>
struct Cell {
  uint32_t offset;
  uint32_t valid;
  bool aligned;

  SYMM_INLINE Vector Read(const std::byte* row) const {
    return LoadPiece<Block, Unit, Vector>(row + offset, valid, aligned);
  }
  SYMM_INLINE Vector ReadOnce(const std::byte* row) const {
    return aligned ? Block::LoadOnce(row + offset) : Read(row);
  }
  SYMM_INLINE void Write(std::byte* row, const Vector& value) const {
    StorePiece<Block, Unit>(row + offset, valid, aligned, value);
  }
  SYMM_INLINE void WriteOnce(std::byte* row, const Vector& value) const {
    aligned ? Block::StoreOnce(row + offset, value) : Write(row, value);
  }
};

// use(cell, load(cell)) for vectors first, first + stride, ... of a row, with kDepth loads in
// flight. If `aligned`, 16 divides `bytes`.
template <typename Block, typename Unit, int kDepth, typename Load, typename Use>
SYMM_INLINE void ForEachCell(uint32_t first, uint32_t stride, uint32_t bytes, bool aligned,
                             Load load, Use use) {
  using At = Cell<Block, Unit>;
  if (!aligned) {
    InBatches<1>(first * 16, stride * 16, bytes, [&](uint32_t offset, int) {
      const At cell{offset, bytes - offset, false};
      use(cell, load(cell));
    });
    return;
  }
  InBatches<kDepth>(first * 16, stride * 16, bytes, [&](uint32_t offset, int count) {
    const auto cell = [&](int d) { return At{offset + stride * 16 * d, 16, true}; };
    decltype(load(At{})) loaded[kDepth] = {};
    Unrolled<kDepth>(count, [&](int d) { loaded[d] = load(cell(d)); });
    Unrolled<kDepth>(count, [&](int d) { use(cell(d), loaded[d]); });
  });
}

}  // namespace symm::kernels

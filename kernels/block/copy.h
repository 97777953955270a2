// Copying ranges, bit for bit.
#pragma once

#include <type_traits>

#include "kernels/block/cells.h"

namespace symm::kernels {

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

// Calls f with a value of the widest type that `alignment` allows.
template <typename Block, typename F>
SYMM_INLINE void WithWidth(uint32_t alignment, F f) {
  if (Block::kLean || alignment == 16) return f(Vector{});
  if constexpr (!Block::kLean) alignment == 4 ? f(uint32_t{}) : f(uint8_t{});
}

// A count that is known when the kernel is compiled.
template <int kCount>
using Constant = std::integral_constant<int, kCount>;

template <typename Block, typename Count, typename F>
SYMM_INLINE void ForEachRow(const Block& block, Count count, F f) {
  if constexpr (std::is_integral_v<Count>) {
    block.ForEachRow(count, f);
  } else {
    block.template ForEachRow<Count::value>(f);
  }
}

// Copies one range to each of `to`, reading it once.
template <typename Block, typename To>
SYMM_INLINE void Spread(const Block& block, const std::byte* from, const To& to, uint32_t bytes,
                        uint32_t alignment) {
  if constexpr (Block::kOneThread) {
    constexpr uint32_t kPiece = 4096;
    std::byte piece[kPiece];
    for (uint32_t at = 0; at < bytes; at += kPiece) {
      Block::CopyBytes(piece, from + at, Min(kPiece, bytes - at));
      for (int t = 0; t < to.count; ++t)
        Block::CopyBytes(to.at(t) + at, piece, Min(kPiece, bytes - at));
    }
    return;
  }
  constexpr int kDepth = Min(Block::kMostDepth, 4);
  block.Together([&](uint32_t first, uint32_t stride) {
    WithWidth<Block>(alignment, [&]<typename T>(T) {
      const uint32_t step = stride * sizeof(T);
      const uint32_t end = bytes - bytes % uint32_t{sizeof(T)};
      SYMM_NO_UNROLL
      for (uint32_t at = first * sizeof(T); at < end; at += kDepth * step) {
        const auto each = [&](auto f) {
          Unrolled<kDepth>(kDepth, [&](int d) {
            if (d == 0 || at + step * d < end) f(d, at + step * d);
          });
        };
        T loaded[kDepth] = {};
        each([&](int d, uint32_t offset) { loaded[d] = Block::template Load<T>(from + offset); });
        UpTo<0>(to.count, [&](int t) {
          std::byte* const target = to.at(t);
          each([&](int d, uint32_t offset) { Block::Store(target + offset, loaded[d]); });
        });
      }
    });
    if (const uint32_t offset = (bytes & ~(alignment - 1)) + first;
        !Block::kLean && offset < bytes) {
      const auto byte = Block::template Load<uint8_t>(from + offset);
      UpTo<0>(to.count, [&](int t) { Block::Store(to.at(t) + offset, byte); });
    }
  });
}

struct Move {
  const std::byte* from;
  std::byte* to;
  uint32_t bytes;
};

// Which side of a copy the cache need not keep. Dropping the caller's data leaves room for staging.
enum class Drop : uint8_t { kNeither, kSource, kTarget };

// Makes move_of(i) for each i below `count`, all at once, so that short ones still fill the block.
// `layout` is that of the sources.
template <Drop kDrop = Drop::kNeither, typename Block, typename Count, typename MoveOf,
          typename Layout = Contiguous>
SYMM_INLINE void CopyEach(const Block& block, Count count, uint32_t alignment, MoveOf move_of,
                          const Layout& layout = {}) {
  constexpr int kDepth =
      std::is_same_v<Layout, Contiguous> ? Min(Block::kMostDepth, Block::kLean ? 4 : 6) : 2;
  ForEachRow(block, count, [&](int row, uint32_t first, uint32_t stride) {
    const Move move = move_of(row);
    if (move.bytes == 0 || move.from == move.to) return;
    if constexpr (Block::kOneThread) {
      if (!layout.in_rows()) return Block::CopyBytes(move.to, move.from, move.bytes);
    }
    WithWidth<Block>(alignment, [&]<typename T>(T) {
      constexpr uint32_t kWidth = sizeof(T);
      InBatches<kDepth>(
          first * kWidth, stride * kWidth, move.bytes / kWidth * kWidth,
          [&](uint32_t offset) {
            if constexpr (kWidth == 16 && kDrop == Drop::kSource) {
              return Block::LoadOnce(move.from + layout(offset));
            } else {
              return Block::template Load<T>(move.from + layout(offset));
            }
          },
          [&](uint32_t offset, const T& value) {
            if constexpr (kWidth == 16 && kDrop == Drop::kTarget) {
              Block::StoreOnce(move.to + offset, value);
            } else {
              Block::Store(move.to + offset, value);
            }
          });
    });
    SYMM_NO_UNROLL
    for (uint32_t at = (move.bytes & ~(alignment - 1)) + first; !Block::kLean && at < move.bytes;
         at += stride)
      Block::Store(move.to + at, Block::template Load<uint8_t>(move.from + layout(at)));
  });
}

}  // namespace symm::kernels

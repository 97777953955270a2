// Copying ranges, bit for bit.
#pragma once

#include <type_traits>

#include "kernels/collectives/ranges.h"

namespace symm::kernels {

// Copies `bytes` from from(offset) to to(offset). Both must be contiguous within each `run`, which
// is a multiple of 16 or no less than `bytes`.
template <typename Unit, typename Block, typename From, typename To>
SYMM_INLINE void Copy(const Block& block, From from, To to, uint32_t bytes, bool aligned,
                      uint32_t run = ~0U) {
  if constexpr (Block::kOneThread) {
    // A CPU would take longer over each vector's addresses than over moving it.
    for (uint32_t at = 0; at < bytes; at += Min(run, bytes - at))
      Block::CopyBytes(to(at), from(at), Min(run, bytes - at));
    return;
  }
  constexpr uint32_t kDepth = 4 * Block::kRoominess;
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

// Calls f with a value of the widest type that `alignment` allows.
template <typename F>
SYMM_INLINE void WithWidth(uint32_t alignment, F f) {
  if (alignment == 16) {
    f(Vector{});
  } else if (alignment == 4) {
    f(uint32_t{});
  } else {
    f(uint8_t{});
  }
}

// Copies one range to each of `to`, reading it once.
template <typename Block, typename To>
SYMM_INLINE void Spread(const Block& block, const std::byte* from, const To& to, uint32_t bytes,
                        uint32_t alignment) {
  constexpr int kDepth = 8;
  WithWidth(alignment, [&]<typename T>(T) {
    const auto count = static_cast<uint32_t>(bytes / sizeof(T));
    block.template ForEachBatch<kDepth>(count, [&](uint64_t index, uint32_t stride) {
      const auto first = static_cast<uint32_t>(index);
      const auto each = [&](auto f) {
        Unrolled<kDepth>(kDepth, [&](int d) {
          if (first + stride * d < count)
            f(d, uint64_t{first} * sizeof(T) + stride * d * sizeof(T));
        });
      };
      T loaded[kDepth] = {};
      each([&](int d, uint64_t offset) { loaded[d] = Block::template Load<T>(from + offset); });
      SYMM_NO_UNROLL
      for (int t = 0; t < to.count; ++t) {
        std::byte* target = to.at(t);
        each([&](int d, uint64_t offset) { Block::Store(target + offset, loaded[d]); });
      }
    });
  });
  const uint32_t rest = bytes & (alignment - 1);
  block.ForEach(rest * to.count, [&](uint32_t i) {
    const uint32_t offset = bytes - rest + i % rest;
    Block::Store(to.at(static_cast<int>(i / rest)) + offset,
                 Block::template Load<uint8_t>(from + offset));
  });
}

struct Move {
  const std::byte* from;
  std::byte* to;
  uint32_t bytes;
};

// Makes move_of(i) for each i below `count`, all at once, so that short ones still fill the block.
// `layout` is that of the sources.
template <typename Block, typename MoveOf, typename Layout = Contiguous>
SYMM_INLINE void CopyEach(const Block& block, uint32_t count, uint32_t alignment, MoveOf move_of,
                          const Layout& layout = {}) {
  constexpr int kDepth = std::is_same_v<Layout, Contiguous> ? 6 : 2;
  block.ForEachRow(count, [&](int row, uint32_t first, uint32_t stride) {
    const Move move = move_of(row);
    WithWidth(alignment, [&]<typename T>(T) {
      constexpr uint32_t kWidth = sizeof(T);
      InBatches<kDepth>(
          first * kWidth, stride * kWidth, move.bytes / kWidth * kWidth,
          [&](uint32_t offset, int batch) {
            T loaded[kDepth] = {};
            Unrolled<kDepth>(batch, [&](int d) {
              loaded[d] = Block::template Load<T>(move.from + layout(offset + stride * kWidth * d));
            });
            Unrolled<kDepth>(batch, [&](int d) {
              Block::Store(move.to + (offset + stride * kWidth * d), loaded[d]);
            });
          });
    });
    InBatches<1>(
        (move.bytes & ~(alignment - 1)) + first, stride, move.bytes, [&](uint32_t offset, int) {
          Block::Store(move.to + offset, Block::template Load<uint8_t>(move.from + layout(offset)));
        });
  });
}

}  // namespace symm::kernels

// Which ranks send to which, and how a message is cut into chunks and slices.
#pragma once

#include <type_traits>

#include "kernels/arguments.h"
#include "kernels/block/block.h"

namespace symm::kernels {

// Consecutive ranks.
struct Span {
  int first;
  int count;

  SYMM_INLINE bool Contains(int rank) const { return rank >= first && rank < first + count; }
  // Rank i of them, counted from `start` if that is among them, and round again. Ranks that each
  // start elsewhere spread the load over the links.
  SYMM_INLINE int From(int start, int i) const {
    const int rank = (Contains(start) ? start : first) + i;
    return rank < first + count ? rank : rank - count;
  }
};

SYMM_INLINE Span Senders(const CallArguments& args) {
  return args.routes.sender == kEveryRank ? Span{0, args.size} : Span{args.routes.sender, 1};
}
SYMM_INLINE Span Receivers(const CallArguments& args) {
  return args.routes.receiver == kEveryRank ? Span{0, args.size} : Span{args.routes.receiver, 1};
}
SYMM_INLINE bool Sends(const CallArguments& args, int rank) { return Senders(args).Contains(rank); }
SYMM_INLINE bool Receives(const CallArguments& args, int rank) {
  return Receivers(args).Contains(rank);
}

// The ranks that this one has a part for, and those that have one for it.
SYMM_INLINE Span Targets(const CallArguments& args) {
  return Sends(args, args.rank) ? Receivers(args) : Span{};
}
SYMM_INLINE Span Origins(const CallArguments& args) {
  return Receives(args, args.rank) ? Senders(args) : Span{};
}

// Some bytes of each part.
struct Chunk {
  uint64_t at;
  uint32_t bytes;       // Zero past the block's last.
  uint32_t column = 0;  // Where it starts in a row, if it is a segment of one.
};

// The plan leaves no block without one.
template <typename Block>
SYMM_INLINE Chunk EvenChunk(const Block& block, const CallArguments& args, uint32_t step) {
  if constexpr (Block::kOneChunk) {
    const uint32_t at = block.index() * args.chunk_bytes;
    const uint32_t bytes = Min(args.chunk_bytes, static_cast<uint32_t>(args.bytes) - at);
    return step == 0 ? Chunk{at, bytes} : Chunk{};
  }
  const uint64_t at = (block.index() + uint64_t{step} * block.count()) * args.chunk_bytes;
  return {at, Clip(at, args.chunk_bytes, args.bytes)};
}

// f(chunk, last) for each chunk_at(step), while it gives true.
template <typename Block, typename ChunkAt, typename F>
SYMM_INLINE void ForEachChunk(Chunk chunk, ChunkAt chunk_at, F f) {
  if constexpr (Block::kOneChunk) {
    f(chunk, true);
  } else {
    SYMM_NO_UNROLL
    for (uint32_t step = 1; chunk.bytes != 0; ++step) {
      const Chunk next = chunk_at(step);
      if (!f(chunk, next.bytes == 0)) return;
      chunk = next;
    }
  }
}

// A chunk, shared out as evenly as whole units allow. The last slices may be short, or empty.
struct Slices {
  Chunk chunk;
  uint32_t bytes;

  SYMM_INLINE Chunk operator[](uint32_t i) const {
    const uint32_t start = Min(i * bytes, chunk.bytes);
    return {chunk.at + start, Min(bytes, chunk.bytes - start)};
  }
};

// `count` is a number or a Constant.
template <typename Block, uint32_t kUnit = 16, typename Count>
SYMM_INLINE Slices Sliced(const Chunk& chunk, Count count) {
  const uint32_t units = (chunk.bytes + kUnit - 1) / kUnit + count - 1;
  return {chunk, (std::is_integral_v<Count> ? Block::Divide(units, count) : units / count) * kUnit};
}

}  // namespace symm::kernels

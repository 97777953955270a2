// Which part of its input a rank sends to which rank, and where in its output each part arrives.
#pragma once

#include "kernels/collectives/arguments.h"

namespace symm::kernels {

// Consecutive ranks.
struct Span {
  int first;
  int count;

  SYMM_INLINE bool Contains(int rank) const { return rank >= first && rank < first + count; }
  // The same ranks but for `rank`, numbered as if that one were not in the group.
  SYMM_INLINE Span Without(int rank) const {
    return {first - (first > rank ? 1 : 0), count - (Contains(rank) ? 1 : 0)};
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

SYMM_INLINE Part PartFor(const CallArguments& args, int rank) {
  return {rank * args.routes.send_stride, args.bytes};
}
SYMM_INLINE Part PartFrom(const CallArguments& args, int rank) {
  return {rank * args.routes.receive_stride, args.bytes};
}
SYMM_INLINE Part PartFor(const UnevenArguments& args, int rank) { return args.sends[rank]; }
SYMM_INLINE Part PartFrom(const UnevenArguments& args, int rank) { return args.receives[rank]; }

// The longest part of any rank, and the slices in which every part is taken.
struct Extent {
  uint64_t bytes;
  uint64_t slice;
};

// For an uneven operation, whose ranks learn it from the headers. Call it after a Sync.
template <typename Exchange>
SYMM_INLINE Extent AgreeOnExtent(const Exchange& exchange) {
  uint64_t longest = 0;
  for (int rank = 0; rank < exchange.size(); ++rank) {
    longest = Max(longest, exchange.HeaderField(rank, abi::kOutputOffsetWord));
  }
  const uint64_t share = (longest / exchange.block().count() / 1024 + 1) * 1024;
  return {longest, Min(share, exchange.args().slice_bytes)};
}

}  // namespace symm::kernels

// One-shot all-reduce on ordinary memory, which peers cannot read.
//
// Each rank pushes a chunk into every peer's staging and, after a barrier, sums what it was sent.
// The next chunk goes to the slots of the other parity, so there is one barrier a chunk.
#pragma once

#include "kernels/collectives/copy.h"
#include "kernels/collectives/exchange.h"
#include "kernels/collectives/reduce.h"

namespace symm::kernels {

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void StagedOneShot(const Block& block, const CallArguments& args) {
  Exchange<Block, kRanks, Header::kAlone> exchange(block, args);
  exchange.SendHeaders();

  const uint64_t first = block.index() * args.slice_bytes;
  SYMM_NO_UNROLL
  for (uint64_t at = first; exchange.Sync() && at < args.bytes;
       at += block.count() * args.slice_bytes) {
    const uint64_t bytes = Clip(at, args.slice_bytes, args.bytes);
    const std::byte* input = args.input + at;
    SYMM_NO_UNROLL
    for (int peer = 0; peer < exchange.size(); ++peer) {
      if (peer == args.rank) continue;
      std::byte* slot = exchange.Staging(peer, args.rank, 0, 0);
      Copy<typename Op::Unit>(
          block, [&](uint32_t offset) { return input + offset; },
          [&](uint32_t offset) { return slot + offset; }, static_cast<uint32_t>(bytes),
          args.aligned());
    }
    if (at == first) exchange.CheckHeaders();
    if (!exchange.Barrier()) break;
    Block::AdmitSuccessor();
    const auto part = [&](int rank) {
      return rank == args.rank ? input : exchange.Staging(args.rank, rank, 0, 1);
    };
    Reduce(block, Op(args.arithmetic), RangesAt(exchange.size(), part), OneRange(args.output + at),
           bytes, args.aligned());
  }
  exchange.Finish();
}

}  // namespace symm::kernels

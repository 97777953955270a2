// All-reduce on windows, in which every rank reads and sums every input.
//
// A peer's header says that its input is ready. The barrier says that the peers have read ours, so
// it may be overwritten: by the caller, or, in place, by the sum that waited in our own staging.
#pragma once

#include "kernels/collectives/copy.h"
#include "kernels/collectives/exchange.h"
#include "kernels/collectives/reduce.h"

namespace symm::kernels {

template <typename Op, int kRanks, typename Block>
SYMM_INLINE void OneShot(const Block& block, const WindowArguments& args) {
  Exchange<Block, kRanks, Header::kVouchesForMemory> exchange(block, args);
  exchange.SendHeaders();
  exchange.CheckHeaders();

  const bool in_place = args.input == args.output;
  SYMM_NO_UNROLL
  for (uint64_t at = block.index() * args.slice_bytes; exchange.Sync() && at < args.bytes;
       at += block.count() * args.slice_bytes) {
    const uint64_t bytes = Clip(at, args.slice_bytes, args.bytes);
    std::byte* sum = in_place ? exchange.Staging(args.rank, args.rank, 0, 0) : args.output + at;
    Reduce(block, Op(args.arithmetic),
           RangesAt(exchange.size(), [&](int rank) { return args.inputs.at[rank] + at; }),
           OneRange(sum), bytes, args.aligned());
    if (!exchange.Barrier()) break;
    Block::AdmitSuccessor();
    if (in_place) {
      Copy<typename Op::Unit>(
          block, [&](uint32_t offset) { return sum + offset; },
          [&](uint32_t offset) { return args.output + at + offset; }, static_cast<uint32_t>(bytes),
          args.aligned());
    }
  }
  exchange.Finish();
}

}  // namespace symm::kernels

// The uneven collectives with no copy: each rank reads its parts from the peers' input windows.
//
// A peer's header says that its window is ready, where in it our part lies, and how long that part
// is, which must be what we expect. The barrier says that the peers have read ours.
#pragma once

#include "kernels/collectives/any_reduction.h"
#include "kernels/collectives/copy.h"
#include "kernels/collectives/exchange.h"
#include "kernels/collectives/reduce.h"
#include "kernels/collectives/routes.h"

namespace symm::kernels {

template <typename Block>
SYMM_INLINE void PullUneven(const Block& block, const UnevenArguments& args) {
  SYMM_SHARED const std::byte* sources[abi::kMaxRanks];
  Exchange<Block, 0, Header::kVouchesForMemory, UnevenArguments> exchange(block, args);
  exchange.SendHeaders();
  exchange.CheckHeaders();
  if (exchange.Sync()) {
    block.ForEach(args.size, [&](int rank) {
      sources[rank] = args.windows.at[rank] + exchange.HeaderField(rank, abi::kInputOffsetWord);
    });
    const Extent extent = AgreeOnExtent(exchange);
    exchange.Sync();
    uint64_t bits = args.alignment;
    for (int rank = 0; rank < args.size; ++rank) {
      if (args.receives[rank].bytes != 0) bits |= reinterpret_cast<uint64_t>(sources[rank]);
    }

    SYMM_NO_UNROLL
    for (uint64_t at = block.index() * extent.slice; at < args.bytes;
         at += block.count() * extent.slice) {
      const auto bytes_from = [&](int rank) {
        return static_cast<uint32_t>(Clip(at, extent.slice, args.receives[rank].bytes));
      };
      if (args.arithmetic.reduction == abi::Reduction::kNone) {
        CopyEach(block, args.size, AlignmentOf(bits), [&](int rank) {
          const uint64_t done = Min(at, args.receives[rank].bytes);
          std::byte* to = args.output + args.receives[rank].offset + done;
          return Move{sources[rank] + done, to, to == sources[rank] + done ? 0 : bytes_from(rank)};
        });
      } else if (bytes_from(0) != 0) {
        Reduce(block, AnyReduction<Block>(args.arithmetic),
               RangesAt(args.size, [&](int rank) { return sources[rank] + at; }),
               OneRange(args.output + at), bytes_from(0), AlignmentOf(bits) == 16);
      }
    }
    if (exchange.Barrier()) Block::AdmitSuccessor();
  }
  exchange.Finish();
}

}  // namespace symm::kernels

// Every collective that reduces: a protocol, which gets the results to this rank, and an epilogue,
// which does something with them. Any protocol goes with any epilogue. An epilogue has:
//
//   ChunkAt(step)              the block's chunks, in order
//   receives()                 whether this rank wants the results
//   Prepare(chunk)             a hint that this chunk comes next
//   Take(chunk, source, done)  takes a chunk's results. Every thread calls done() once it has read
//                              its last, so that the peers can go on.
//   TakeSlices(slices, of, done)   the same where of(rank) is the source of that rank's slice
//   kToAll                     whether every rank receives, in every call
//   kOnlyAllReduces            whether, besides, a rank sends all its peers the same part
//   kOnlyStores                whether it only writes the results to the output. A slice's owner
//                              then does that itself, and TakeSlices leaves its slice alone.
#pragma once

#include "kernels/protocol/one_shot.h"
#include "kernels/protocol/push.h"
#include "kernels/protocol/push_two_shot.h"
#include "kernels/protocol/staged_two_shot.h"
#include "kernels/protocol/two_shot.h"
#include "kernels/protocol/ways.h"

namespace symm::kernels {

template <typename Ways, typename Block, int kRanks, typename Op, typename Epilogue>
SYMM_INLINE void Reduce(Exchange<Block, kRanks>& exchange, const Op& op, Epilogue& epilogue) {
  using enum abi::Algorithm;
  SYMM_SHARED Directory directory;
  const CallArguments& args = exchange.args();
  const Chunk first = epilogue.ChunkAt(0);
  const auto run = [&](auto direct) {
    if constexpr (Epilogue::kOnlyStores && direct) {
      if (Ways::template Runs<kTwoShot>(args, true))
        return TwoShot<Epilogue::kToAll>(exchange, op, first, directory);
    } else if (Ways::template Runs<kTwoShot>(args, direct)) {
      return StagedTwoShot(exchange, op, epilogue, directory, direct);
    }
    if constexpr (!direct) {
      if (Ways::template Runs<kPush>(args, false)) return Push(exchange, op, epilogue, first);
    }
    if (Ways::template Runs<kPushTwoShot>(args, direct))
      return PushTwoShot(exchange, op, epilogue, first, direct ? &directory : nullptr);
    if (Ways::template Runs<kOneShot>(args, direct))
      return OneShot(exchange, op, epilogue, first, directory, direct);
  };
  if (!Ways::kHasDirect || !args.may_be_direct()) {
    exchange.Greet();
  } else if (exchange.Offer(directory)) {
    return run(std::true_type());
  } else if (exchange.failed()) [[unlikely]] {
    return exchange.Finish();
  }
  run(std::false_type());
}

// The epilogue that writes the results to the output.
template <typename Block, int kRanks, bool kEveryRankReceives>
class StoreResults {
 public:
  static constexpr bool kToAll = kEveryRankReceives;
  static constexpr bool kOnlyAllReduces = false;
  static constexpr bool kOnlyStores = true;

  SYMM_INLINE explicit StoreResults(const Exchange<Block, kRanks>& exchange)
      : exchange_(exchange), args_(exchange.args()) {}

  SYMM_INLINE Chunk ChunkAt(uint32_t step) const {
    return EvenChunk(exchange_.block(), args_, step);
  }
  SYMM_INLINE bool receives() const { return kToAll || Receives(args_, args_.rank); }
  SYMM_INLINE void Prepare(const Chunk& /*chunk*/) const {}

  template <typename Source, typename Done>
  SYMM_INLINE void Take(const Chunk& chunk, const Source& source, Done done) const {
    exchange_.block().Together(
        [&](uint32_t first, uint32_t stride) { Store(first, stride, chunk, source); });
    done();
  }

  template <typename SourceOf, typename Done>
  SYMM_INLINE void TakeSlices(const Slices& slices, SourceOf of, Done done) const {
    ForEachRow(exchange_.block(), exchange_.peers(), [&](int i, uint32_t first, uint32_t stride) {
      const int owner = exchange_.Peer(i);
      Store(first, stride, slices[owner], of(owner));
    });
    done();
  }

 private:
  template <typename Source>
  SYMM_INLINE void Store(uint32_t first, uint32_t stride, const Chunk& chunk,
                         const Source& source) const {
    if (!receives()) return;
    Pour<Block, 1, true>({first, stride, chunk.bytes, args_.aligned()}, source,
                         OneRange(args_.output + chunk.at));
  }

  const Exchange<Block, kRanks>& exchange_;
  const CallArguments& args_;
};

// All-reduce, reduce and reduce-scatter.
template <template <typename> class Op, int kRanks, typename Ways>
struct Reduction {
  using Arguments = CallArguments;
  static constexpr uint32_t kThreads = Ways::kThreads;

  // A kernel for one type is for the shortest calls, and so has no root either.
  static constexpr bool kToAll = requires { typename Op<void>::Values; };

  static bool Takes(const Arguments& args) {
    return Ways::Takes(args, kRanks) && Op<void>::Takes(args.arithmetic) &&
           (args.routes.row_bytes == 0 || Op<void>::kGeneral) &&
           (args.routes.receiver == kEveryRank || !kToAll);
  }

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    using Own = decltype(BlockFor<Ways>(block));
    Exchange<Own, kRanks> exchange(BlockFor<Ways>(block), args);
    StoreResults<Own, kRanks, kToAll> epilogue(exchange);
    Reduce<Ways>(exchange, Op<Block>(args.arithmetic), epilogue);
  }
};

}  // namespace symm::kernels

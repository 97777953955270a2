// All-reduce, reduce, reduce-scatter, all-gather, broadcast and the fused norm through the switch.
//
// One multimem load stands for reading and summing every rank's part, and one multimem store for
// writing to every rank. A thread's path has one system fence in a call that works directly on
// windows, and two for each barrier in one that is staged. protocol/multicast.h has the argument.
#pragma once

#include "kernels/arithmetic/float_sum.h"
#include "kernels/arithmetic/reduce.h"
#include "kernels/collectives/norm.h"
#include "kernels/protocol/multimem_two_shot.h"

namespace symm::kernels {

// On windows with a multicast address. The protocols are the direct ones of one_shot.h and
// two_shot.h. What is not whole, aligned vectors takes the unicast way.
struct Multimem {
  using Arguments = MulticastArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    SYMM_SHARED Directory directory;
    Exchange<Block> exchange(block, args);
    MulticastGuard<Block> guard(exchange, [&] { exchange.Offer(directory); });
    const bool sliced = args.direct == abi::Algorithm::kMultimemTwoShot;
    SYMM_NO_UNROLL
    for (uint32_t step = 0; Sends(args, args.rank); ++step) {
      const Chunk chunk = EvenChunk(block, args, step);
      if (chunk.bytes == 0 || !guard.Passes()) break;
      Pass(block, args, directory, sliced ? Sliced<Block>(chunk, args.size)[args.rank] : chunk);
    }
    args.writes_peers ? exchange.template Close<Arrival::kPublishes>()
                      : exchange.template Close<Arrival::kDoneReading>();
  }

 private:
  template <typename Block>
  SYMM_INLINE static void Pass(const Block& block, const Arguments& args,
                               const Directory& directory, const Chunk& chunk) {
    const uint64_t from = args.rank * args.routes.send_stride + chunk.at;
    const uint64_t to = args.rank * args.routes.receive_stride + chunk.at;
    const Span receivers = Receivers(args);
    const auto output = [&](int i) {
      return (args.writes_peers ? directory.outputs[receivers.From(args.rank, i)] : args.output) +
             to;
    };
    const bool sums = args.multicast_input != nullptr;
    const SummedInSwitch<Block> sum{args.arithmetic, sums ? args.multicast_input + from : nullptr};
    const FloatSum<Block> op(args.arithmetic);
    const auto unicast_sum =
        ReducedInMemory<Block, 0, false>(op, args.size, directory.inputs, from);
    const auto load = [&]<typename Cell>(Cell cell) {
      if (!sums) return cell.Read(args.input + from);
      if constexpr (Cell::kWhole) {
        return sum.Load(cell);
      } else {
        auto loaded = unicast_sum.Load(cell);
        return unicast_sum.Get(cell, loaded);
      }
    };
    const auto store = [&]<typename Cell>(Cell cell, Vector value) {
      if (Cell::kWhole && sums) value = sum.Get(cell, value);
      if (args.multicast_output == nullptr) return cell.Write(output(0), value);
      if constexpr (Cell::kWhole) {
        Block::MultimemStore(args.multicast_output + to + cell.offset, value);
      } else {
        UpTo<0>(args.size, [&](int i) { cell.Write(output(i), value); });
      }
    };
    block.Together([&](uint32_t first, uint32_t stride) {
      ForEachCell<Block, SummedInSwitch<Block>::kDepth>(
          Cells{first, stride, chunk.bytes, args.aligned()}, load, store);
    });
  }
};

// In any memory, with a barrier a chunk. A reduction copies its parts to its own staging before the
// barrier, and has the switch sum one after it. A move stores its part in every rank's staging
// before the barrier, and copies all the parts out after it.
struct StagedMultimemOneShot {
  using Arguments = MulticastArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    Exchange<Block> exchange(block, args);
    MulticastGuard<Block> guard(exchange, [&] { exchange.Open(); });
    exchange.ResumeForStaging();
    const bool sums = args.arithmetic.reduction != abi::Reduction::kNone;
    const bool divided = (args.routes.send_stride | args.routes.receive_stride) != 0;
    const auto slot = [&](int rank) { return divided ? rank * args.slot_bytes : 0; };
    const auto chunk_at = [&](uint32_t step) { return EvenChunk(block, args, step); };
    ForEachChunk<Block>(chunk_at(0), chunk_at, [&](const Chunk& chunk, bool /*last*/) {
      if (sums) {
        CopyEach<Drop::kSource>(block, divided ? args.size : 1, args.alignment, [&](int rank) {
          return Move{args.input + rank * args.routes.send_stride + chunk.at,
                      exchange.Staging(args.rank, 0) + slot(rank),
                      exchange.failed() ? 0 : chunk.bytes};
        });
      } else if (Sends(args, args.rank) && guard.Passes()) {
        StoreOnEveryRank(block, chunk.bytes, args.aligned(), InMemory<>{args.input + chunk.at},
                         MulticastStaging(exchange, args, 0) + slot(args.rank));
      }
      if (!exchange.BarrierBetweenAliases()) return false;
      if (!sums) {
        const Span senders = Senders(args);
        CopyEach<Drop::kTarget>(block, senders.count, args.alignment, [&](int i) {
          const int rank = senders.first + i;
          return Move{exchange.Staging(args.rank, 1) + slot(rank),
                      args.output + rank * args.routes.receive_stride + chunk.at, chunk.bytes};
        });
      } else if (guard.Passes()) {
        const SummedInSwitch<Block> sum{args.arithmetic,
                                        MulticastStaging(exchange, args, 1) + slot(args.rank)};
        block.Together([&](uint32_t first, uint32_t stride) {
          Pour<Block, 1, true>({first, stride, chunk.bytes, args.aligned()}, sum,
                               OneRange(args.output + chunk.at));
        });
      }
      return !exchange.failed();
    });
    // No peer may end, and unbind its staging, while we still sum it.
    sums ? exchange.template Close<Arrival::kDoneReading>() : exchange.Finish();
  }
};

struct StagedMultimemTwoShot {
  using Arguments = MulticastArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    Exchange<Block> exchange(block, args);
    StoreResults<Block, 0, false> epilogue(exchange);
    MultimemTwoShot(exchange, args, args.arithmetic, epilogue);
  }
};

template <abi::DataType kType, NormForm kForm = NormForm::kScaled>
struct MultimemNorm {
  using Arguments = MulticastNormArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    SYMM_SHARED SquaresAndPeak partials[NormArguments::kMaxChunkRows];
    Exchange<Block> exchange(block, args);
    NormResults<Block, kType, 0, kMaxThreads, kForm> epilogue(exchange, args, partials);
    MultimemTwoShot(exchange, args, {kType, abi::Reduction::kSum, args.size, 0}, epilogue);
    epilogue.End();
  }
};

// For kernels/multicast_probe.h. It waits for nobody.
struct ProbeMulticast {
  using Arguments = MulticastArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    Block::AwaitPredecessor();
    block.ForEach(1, [&](uint32_t) {
      Vector* probe = reinterpret_cast<Control*>(args.multicast_scratch)->probe;
      Block::AliasFence();
      Block::MultimemStore(probe + 1 + args.rank,
                           Block::MultimemSum(abi::DataType::kFloat32, probe));
      Block::AliasFence();
    });
  }
};

}  // namespace symm::kernels

// All-reduce, reduce, reduce-scatter, all-gather and broadcast through the switch.
//
// The protocols are the direct ones of one_shot.h and two_shot.h. One multimem load stands for
// reading and summing every input, and one multimem store for writing every output. What is not
// whole, aligned vectors takes the unicast way.
#pragma once

#include "kernels/arithmetic/float_sum.h"
#include "kernels/arithmetic/reduce.h"
#include "kernels/protocol/exchange.h"
#include "kernels/protocol/routes.h"

namespace symm::kernels {

struct Multimem {
  using Arguments = MulticastArguments;

  // Four fences part the two views of the windows: on both sides of the opening and of the closing.
  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    SYMM_SHARED Directory directory;
    Exchange<Block> exchange(block, args);
    Block::AwaitPredecessor();
    Block::AliasFence();
    const bool open = exchange.Open(directory);
    Block::AliasFence();
    const bool sliced = args.direct == abi::Algorithm::kMultimemTwoShot;
    SYMM_NO_UNROLL
    for (uint32_t step = 0; open && Sends(args, args.rank); ++step) {
      const Chunk chunk = EvenChunk(block, args, step);
      if (chunk.bytes == 0) break;
      Pass(block, args, directory, sliced ? Sliced<Block>(chunk, args.size)[args.rank] : chunk);
    }
    Block::AliasFence();
    args.writes_peers ? exchange.template Close<Arrival::kPublishes>()
                      : exchange.template Close<Arrival::kDoneReading>();
    Block::AliasFence();
  }

 private:
  template <typename Block>
  SYMM_INLINE static void Pass(const Block& block, const Arguments& args,
                               const Directory& directory, const Chunk& chunk) {
    const uint64_t from = args.rank * args.routes.send_stride + chunk.at;
    const uint64_t to = args.rank * args.routes.receive_stride + chunk.at;
    const Span receivers = Receivers(args);
    const auto output = [&](int i) {
      return (args.writes_peers ? directory.outputs[receivers.first + i] : args.output) + to;
    };
    const FloatSum<Block> op(args.arithmetic);
    const auto unicast_sum =
        ReducedInMemory<Block, 0, false>(op, args.size, directory.inputs, from);
    const auto load = [&]<typename Cell>(Cell cell) {
      if (args.multicast_input == nullptr) return cell.Read(args.input + from);
      if constexpr (Cell::kWhole) {
        return Block::MultimemSum(args.arithmetic.type, args.multicast_input + from + cell.offset);
      } else {
        auto loaded = unicast_sum.Load(cell);
        return unicast_sum.Get(cell, loaded);
      }
    };
    const auto store = [&]<typename Cell>(Cell cell, const Vector& value) {
      if (args.multicast_output == nullptr) return cell.Write(output(0), value);
      if constexpr (Cell::kWhole) {
        Block::MultimemStore(args.multicast_output + to + cell.offset, value);
      } else {
        UpTo<0>(args.size, [&](int rank) { cell.Write(output(rank), value); });
      }
    };
    block.Together([&](uint32_t first, uint32_t stride) {
      ForEachCell<Block, 8>(Cells{first, stride, chunk.bytes, args.aligned()}, load, store);
    });
  }
};

// For kernels/multicast_probe.h. It waits for nobody.
struct ProbeMulticast {
  using Arguments = MulticastArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    Block::AwaitPredecessor();
    block.ForEach(1, [&](uint32_t) {
      Vector* probe = reinterpret_cast<Control*>(args.multicast_output)->probe;
      Block::AliasFence();
      Block::MultimemStore(probe + 1 + args.rank,
                           Block::MultimemSum(abi::DataType::kFloat32, probe));
      Block::AliasFence();
    });
  }
};

}  // namespace symm::kernels

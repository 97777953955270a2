// All-reduce, reduce, reduce-scatter, all-gather and broadcast through the switch.
//
// The protocol is that of window_parts.h. One multimem load stands for reading and summing every
// source, and one multimem store for writing every target. What is not whole, aligned vectors takes
// the unicast way.
#pragma once

#include "kernels/collectives/any_reduction.h"
#include "kernels/collectives/window_parts.h"

namespace symm::kernels {
namespace internal {

template <typename Block>
SYMM_INLINE void ThroughTheSwitch(const Block& block, const WindowArguments& args, uint64_t at,
                                  uint64_t vectors) {
  constexpr int kDepth = 8;
  block.template ForEachBatch<kDepth>(vectors, [&](uint64_t index, uint32_t stride) {
    const auto count =
        static_cast<int>(Min<uint64_t>((vectors - index + stride - 1) / stride, kDepth));
    const auto offset = [&](int d) { return at + (index + uint64_t{stride} * d) * sizeof(Vector); };
    Vector loaded[kDepth] = {};
    Unrolled<kDepth>(count, [&](int d) {
      loaded[d] = args.multicast_input != nullptr
                      ? Block::MultimemSum(args.arithmetic.type, args.multicast_input + offset(d))
                      : Block::template Load<Vector>(args.inputs.at[0] + offset(d));
    });
    Unrolled<kDepth>(count, [&](int d) {
      if (args.multicast_output != nullptr) {
        Block::MultimemStore(args.multicast_output + offset(d), loaded[d]);
      } else {
        Block::Store(args.outputs.at[0] + offset(d), loaded[d]);
      }
    });
  });
}

}  // namespace internal

template <typename Block>
SYMM_INLINE void Multimem(const Block& block, const WindowArguments& args) {
  // Four fences part the two views of the windows: before the header and after it, and before the
  // barrier and after it.
  Block::AliasFence();
  WhileWindowsAreOpen(block, args, [&] {
    Block::AliasFence();
    SYMM_NO_UNROLL
    for (uint64_t start = block.index() * args.slice_bytes; start < args.bytes;
         start += block.count() * args.slice_bytes) {
      const uint64_t bytes = Clip(start, args.slice_bytes, args.bytes);
      const uint64_t done = args.aligned() ? bytes / sizeof(Vector) * sizeof(Vector) : 0;
      internal::ThroughTheSwitch(block, args, start, done / sizeof(Vector));
      if (done == bytes) continue;

      const uint64_t at = start + done;
      const auto to = RangesAt(args.targets, [&](int i) { return args.outputs.at[i] + at; });
      if (args.multicast_input == nullptr) {
        Spread(block, args.inputs.at[0] + at, to, static_cast<uint32_t>(bytes - done), 1);
      } else {
        Reduce(block, AnyReduction<Block>(args.arithmetic),
               RangesAt(args.size, [&](int rank) { return args.inputs.at[rank] + at; }), to,
               bytes - done, false);
      }
    }
    Block::AliasFence();
  });
  Block::AliasFence();
}

// For kernels/multicast_probe.h. It waits for nobody.
template <typename Block>
SYMM_INLINE void ProbeMulticast(const Block& block, const CallArguments& args) {
  block.ForEach(1, [&](uint32_t) {
    Vector* probe = args.multicast_scratch->probe;
    Block::AliasFence();
    Block::MultimemStore(probe + 1 + args.rank, Block::MultimemSum(abi::DataType::kFloat32, probe));
    Block::AliasFence();
  });
}

}  // namespace symm::kernels

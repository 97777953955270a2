// Signals on a stream: each is one call of <symm/device.cuh>.
#pragma once

#include <symm/device/signals.cuh>

#include "kernels/arguments.h"
#include "kernels/block/block.h"

namespace symm::kernels {

struct Signal {
  using Arguments = SignalArguments;

  template <typename Block>
  SYMM_INLINE static void Run(const Block& block, const Arguments& args) {
    using Kind = SignalArguments::Kind;
    const device::Window& window = args.window;
    auto* word = static_cast<uint64_t*>(args.place);
    Block::AwaitPredecessor();
    // What came before on the stream may have failed, and must not be vouched for.
    if (block.Any(device::detail::HasFailed(window.group))) {
      block.ForEach(1, [&](uint32_t) { device::detail::Fail(window.group, {}); });
      return;
    }
    // A failure has been reported by the time these return.
    switch (args.kind) {
      case Kind::kSignal:
        device::Signal(window, word, args.value, device::SignalOp{args.how}, args.peer);
        break;
      case Kind::kWaitUntil:
        (void)device::WaitUntil(device::Thread(), window.group, word, device::Comparison{args.how},
                                args.value, args.peer);
        break;
      case Kind::kPutSignal:
        (void)device::PutSignal(window, args.channel, args.peer);
        break;
      case Kind::kWaitSignal:
        (void)device::WaitSignal(window, args.channel, args.peer);
        break;
      case Kind::kBarrier:
        (void)device::SignalBarrier(device::Block(), window, args.channel);
        break;
      case Kind::kFill: {
        uint32_t* words = device::Peer(window, static_cast<uint32_t*>(args.place), args.peer);
        const uint64_t share = (args.count / block.count() / 1024 + 1) * 1024;
        const uint64_t end = Min(share * (block.index() + 1), args.count);
        block.Together([&](uint32_t first, uint32_t stride) {
          for (uint64_t i = share * block.index() + first; i < end; i += stride)
            Block::StoreRelaxed(words + i, static_cast<uint32_t>(args.value));
        });
      }
    }
  }
};

}  // namespace symm::kernels

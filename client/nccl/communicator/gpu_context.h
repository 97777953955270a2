#pragma once

#include <memory>
#include <symm/memory.hpp>

#include "platform/gpu/cuda_driver.h"

namespace symm::nccl {

// A GPU's primary context, for what libnccl keeps in it. The program may reset the device or
// capture a graph at any time, and neither must suffer from that.
class GpuContext {
 public:
  // Throws.
  explicit GpuContext(int device);

  const PrimaryContext& primary() const { return primary_; }

  // The results are given up on a stream of their own. Using the null stream would break a capture
  // on any blocking stream.
  std::shared_ptr<Buffer> Own(Buffer buffer) const { return Own(std::move(buffer), &Buffer::Free); }
  std::shared_ptr<Window> Own(Window window) const {
    return Own(std::move(window), &Window::Release);
  }

 private:
  template <typename Memory>
  std::shared_ptr<Memory> Own(Memory memory, void (Memory::*give_up)(symm_stream_t)) const {
    return {new Memory(std::move(memory)), [*this, give_up](Memory* owned) {
              const std::unique_ptr<Memory> dropped(owned);
              if (owned->get() == nullptr || primary_.WasReset()) return;
              try {
                (owned->*give_up)(Stream(device_).get());
              } catch (const Exception&) {  // NOLINT(bugprone-empty-catch): its destructor tries.
              }
            }};
  }

  int device_;
  PrimaryContext primary_;
};

}  // namespace symm::nccl

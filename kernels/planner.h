#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/catalog.h"
#include "kernels/planner_setup.h"

namespace symm::kernels {

constexpr uint64_t ElementBytes(abi::DataType type) {
  return type == abi::DataType::kFloat32 ? 4 : 2;
}

// One side of a call: ordinary memory, or a place in a window.
struct Operand {
  std::byte* address = nullptr;          // On this rank.
  std::span<const uint64_t> peers = {};  // The window's table; empty for ordinary memory.
  abi::Call::Place place = {};
};

struct AllReduceRequest {
  Operand input;
  Operand output;  // On a window if and only if the input is.
  uint64_t count = 0;
  abi::DataType type = abi::DataType::kFloat32;
  abi::Reduction reduction = abi::Reduction::kSum;
  abi::Algorithm algorithm = abi::Algorithm::kAuto;
  uint32_t blocks = 0;  // At most; 0 leaves it to the table.
};

// Turns one member's calls, already checked, into launches. It changes no state, so it is
// thread-safe.
class Planner {
 public:
  explicit Planner(const PlannerSetup& setup);

  static ScratchLayout LayoutFor(const GroupShape& shape) {
    return ScratchLayout::For(shape.size, shape.max_blocks);
  }

  Launch Barrier() const;
  Launch AllReduce(const AllReduceRequest& request) const;

 private:
  Launch HeadersOnly(const abi::Call& call) const;
  uint64_t SliceLimit(Routine routine, bool in_place, uint32_t blocks) const;

  GroupShape shape_;
  CallArguments common_{};
};

}  // namespace symm::kernels

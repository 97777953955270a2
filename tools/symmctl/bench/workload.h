#pragma once

#include <functional>
#include <span>
#include <symm/symm.hpp>

#include "tools/symmctl/bench/options.h"

namespace symm::ctl {

// The memory of one operand, and the window that it is, if any.
struct Region {
  void* data;
  const Window* window = nullptr;
};

// One call to measure, the same on every rank: how to make it, and what it must give.
struct Workload {
  abi::Operation operation = abi::Operation::kBarrier;
  abi::DataType type = abi::DataType::kFloat32;
  abi::Reduction reduction = abi::Reduction::kSum;
  int ranks = 1;
  int root = 0;
  uint64_t most_bytes = 0;  // Of the larger buffer.
  bool on_windows = true;
  bool in_place = false;
  abi::Algorithm algorithm = abi::Algorithm::kAuto;
  uint32_t blocks = 0;

  bool reduces() const;
  bool rooted() const;
  bool works_in_place() const;
  // Of one part, as the call takes it.
  uint64_t count() const;
  uint64_t input_bytes() const;
  uint64_t output_bytes() const;
  uint64_t bytes() const { return std::max(input_bytes(), output_bytes()); }
  // What a rank's links carry for each byte of the message, as nccl-tests counts it.
  double bus_factor() const;
  double AlgorithmGbps(double time_us) const;
  double BusGbps(double time_us) const { return AlgorithmGbps(time_us) * bus_factor(); }

  // In place, these are in the same buffer.
  uint64_t InputOffset(int rank) const;
  uint64_t OutputOffset(int rank) const;

  // With `on_windows`, both regions must be windows.
  std::function<void()> Call(const Group& group, Region input, Region output,
                             symm_stream_t stream) const;
  // For inputs of Pattern::OfRank(type, seed, rank).
  uint64_t CountWrong(int rank, uint64_t seed, std::span<const std::byte> output) const;
};

}  // namespace symm::ctl

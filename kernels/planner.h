#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/fused_request.h"
#include "kernels/launch.h"
#include "kernels/planner_setup.h"
#include "kernels/request.h"

namespace symm::kernels {

// Turns one member's calls, already checked, into launches. It changes no state, so it is
// thread-safe.
class Planner {
 public:
  explicit Planner(const PlannerSetup& setup);

  static ScratchLayout LayoutFor(const GroupShape& shape) {
    return ScratchLayout::For(shape.size, shape.max_blocks);
  }

  // Why the multimem algorithms cannot take the request, or null if they can.
  const char* MultimemObstacle(const Request& request) const;
  // The call as its fingerprint will give it, but for the blocks, of which it may use fewer.
  abi::Call Decide(const Request& request) const;

  Launch Barrier() const { return Open({}); }
  // For any algorithm but the copy engines'.
  Launch Collective(const Request& request) const;
  // The same as launches of few blocks, one after another. Peers need not do likewise.
  std::vector<Step> InTurns(const Request& request) const;
  std::vector<Step> OnCopyEngines(const Request& request) const;
  // Gives every rank this one's weight: an element on the device, or else the one in `bits`.
  std::vector<Step> ShareWeight(abi::DataType type, const void* on_device, uint64_t bits) const;
  // At least one, and at most kMaxTransfers.
  Launch Transfers(std::span<const TransferRequest> transfers) const;

  Launch Norm(const NormRequest& request) const;
  Launch Routed(const RoutedRequest& request) const;

  // The two ends of a call whose work is done between them, by others.
  Launch Open(const abi::Call& call) const;
  Launch Close(const abi::Call& call) const;

  // These wait for nobody.
  // Reduces this rank's `parts`, one for each rank, by the request's arithmetic into its output.
  Launch ReduceAlone(const Request& request, std::span<const std::byte* const> parts) const;
  Launch Copy(std::byte* to, const std::byte* from, uint64_t bytes) const;
  Launch ProbeMulticast() const;

  Launch Signal(const SignalArguments& arguments) const;
  symm_device_group_t DeviceHandle() const;
  // Where this rank's kernels look for that row of exports.h, which has kMaxSharingRanks entries.
  uint64_t ExportRow(uint32_t slot) const;

 private:
  // Fills in the algorithms, and the blocks unless the call has them.
  void Choose(Situation situation, bool shareable, abi::Call& call) const;
  Launch Even(const Request& request, abi::Call call) const;
  Launch Uneven(const Request& request, const abi::Call& call) const;
  // Fills in what the request alone decides.
  void Describe(const Request& request, CallArguments& args) const;
  // Says how the peers reach `input_bytes` of the input and `output_bytes` of the output.
  void Share(const Request& request, uint64_t input_bytes, uint64_t output_bytes,
             CallArguments& args) const;

  GroupShape shape_;
  std::vector<Rule> rules_;
  CallArguments common_{};
  std::byte* multicast_scratch_ = nullptr;
};

constexpr uint64_t DivideUp(uint64_t a, uint64_t b) { return (a + b - 1) / b; }
constexpr uint64_t RoundUp(uint64_t a, uint64_t b) { return DivideUp(a, b) * b; }

inline uint64_t BitsOf(const void* address) { return reinterpret_cast<uint64_t>(address); }

}  // namespace symm::kernels

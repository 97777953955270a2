#include "kernels/planner.h"

#include <algorithm>

namespace symm::kernels {
namespace {

using abi::Algorithm;

constexpr uint64_t kWindowChunkBytes = 128 << 10;

constexpr uint64_t DivideUp(uint64_t a, uint64_t b) { return (a + b - 1) / b; }
constexpr uint64_t RoundUp(uint64_t a, uint64_t b) { return DivideUp(a, b) * b; }

Routine RoutineFor(Algorithm algorithm, bool on_windows) {
  switch (algorithm) {
    case Algorithm::kPush:
      return Routine::kPush;
    case Algorithm::kPushTwoShot:
      return Routine::kPushTwoShot;
    case Algorithm::kOneShot:
      return on_windows ? Routine::kOneShot : Routine::kStagedOneShot;
    default:
      return on_windows ? Routine::kTwoShot : Routine::kStagedTwoShot;
  }
}

// A thread for each line, and spare ones for the headers, in whole warps.
uint32_t ThreadsFor(uint64_t lines, int size) {
  const uint64_t wanted =
      RoundUp(lines, 32) + RoundUp(uint64_t{abi::Fingerprint::kWords} * size, 32);
  return static_cast<uint32_t>(std::min<uint64_t>(wanted, kMaxThreads));
}

// Returns the bitwise or of the addresses.
uint64_t FillTable(PeerTable& table, std::span<const uint64_t> peers, uint64_t offset) {
  uint64_t bits = 0;
  for (size_t rank = 0; rank < peers.size(); ++rank) {
    table.at[rank] = reinterpret_cast<std::byte*>(peers[rank] + offset);
    bits |= peers[rank] + offset;
  }
  return bits;
}

}  // namespace

Planner::Planner(const PlannerSetup& setup) : shape_(setup.shape) {
  FillTable(common_.scratch, setup.scratch, 0);
  common_.rank = setup.rank;
  common_.size = shape_.size;
  common_.control = reinterpret_cast<Control*>(common_.scratch.at[setup.rank]);
  common_.layout = LayoutFor(shape_);
  common_.max_blocks = shape_.max_blocks;
  common_.status = setup.status;
}

Launch Planner::Barrier() const { return HeadersOnly({.operation = abi::Operation::kBarrier}); }

Launch Planner::HeadersOnly(const abi::Call& call) const {
  Launch launch;
  launch.kernel = FindKernel(Routine::kBarrier, abi::DataType::kNone, 0);
  launch.blocks = 1;
  launch.threads = ThreadsFor(0, shape_.size);
  launch.arguments.call = common_;
  launch.arguments.call.fingerprint = abi::Pack(call);
  return launch;
}

uint64_t Planner::SliceLimit(Routine routine, bool in_place, uint32_t blocks) const {
  const uint64_t slot = common_.layout.staging_slot_bytes;
  switch (routine) {
    case Routine::kPush:
    case Routine::kPushTwoShot:
      return common_.layout.inbox_slot_bytes / 2;
    case Routine::kOneShot:
      return in_place ? slot : abi::kMaxBytes + 1;
    case Routine::kTwoShot:
      // Blocks that sweep the message side by side suit DRAM better than a long run each.
      return std::max(kWindowChunkBytes / shape_.size / 8192, uint64_t{1}) * 8192;
    default:
      return std::min(slot, StagedSliceLimit(shape_, blocks));
  }
}

Launch Planner::AllReduce(const AllReduceRequest& request) const {
  const bool on_windows = !request.input.peers.empty();
  const uint64_t bytes = request.count * ElementBytes(request.type);
  abi::Call call{
      .operation = abi::Operation::kAllReduce,
      .type = request.type,
      .reduction = request.reduction,
      .algorithm = request.algorithm == Algorithm::kAuto
                       ? ChooseAlgorithm(shape_, bytes, on_windows)
                       : request.algorithm,
      .count = request.count,
      .in_place = on_windows && request.input.address == request.output.address,
      .input = request.input.place,
      .output = request.output.place,
  };
  if (bytes == 0) return HeadersOnly(call);

  // Give every block the same number of equal chunks, then drop any block that rounding left idle.
  const Routine routine = RoutineFor(call.algorithm, on_windows);
  const bool two_shot =
      call.algorithm == Algorithm::kTwoShot || call.algorithm == Algorithm::kPushTwoShot;
  const bool by_lines = routine == Routine::kPush || routine == Routine::kPushTwoShot;
  const uint64_t slices = two_shot ? shape_.size : 1;
  const uint32_t blocks =
      request.blocks != 0 ? request.blocks : ChooseBlocks(shape_, call.algorithm, bytes);
  const uint64_t share = DivideUp(bytes, slices * blocks);
  const uint64_t steps = DivideUp(share, SliceLimit(routine, call.in_place, blocks));
  const uint64_t slice = RoundUp(DivideUp(share, steps), by_lines ? 16 : 128);
  call.blocks = static_cast<uint32_t>(std::min<uint64_t>(blocks, DivideUp(bytes, slices * slice)));

  Launch launch = HeadersOnly(call);
  launch.kernel = FindKernel(routine, request.type, shape_.size);
  launch.blocks = call.blocks;
  launch.threads = by_lines ? ThreadsFor(slice / 8, shape_.size) : kMaxThreads;
  CallArguments& args = launch.arguments.call;
  args.input = request.input.address;
  args.output = request.output.address;
  args.bytes = bytes;
  args.slice_bytes = slice;
  uint64_t bits = reinterpret_cast<uint64_t>(args.input) | reinterpret_cast<uint64_t>(args.output);
  if (routine == Routine::kOneShot || routine == Routine::kTwoShot) {
    bits |= FillTable(launch.arguments.inputs, request.input.peers, call.input.offset);
    bits |= FillTable(launch.arguments.outputs, request.output.peers, call.output.offset);
  }
  args.aligned = bits % sizeof(Vector) == 0;
  return launch;
}

}  // namespace symm::kernels

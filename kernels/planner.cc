// Choosing a call's algorithm and grid, and the launches that work through the scratch in steps.

#include "kernels/planner.h"

#include <algorithm>
#include <bit>

namespace symm::kernels {
namespace {

using abi::Algorithm;
using abi::Operation;

constexpr uint64_t kWindowChunkBytes = 128 << 10;

Routine RoutineFor(const abi::Call& call) {
  const bool on_windows = call.input.window != 0;
  if (call.operation == Operation::kAllReduce) {
    if (call.algorithm == Algorithm::kPush) return Routine::kPush;
    if (call.algorithm == Algorithm::kPushTwoShot) return Routine::kPushTwoShot;
    if (call.algorithm == Algorithm::kOneShot)
      return on_windows ? Routine::kOneShot : Routine::kStagedOneShot;
    return on_windows ? Routine::kTwoShot : Routine::kStagedTwoShot;
  }
  const bool reduces = Reduces(call.operation);
  if (call.algorithm == Algorithm::kPush)
    return reduces ? Routine::kPushReduce : Routine::kPushMove;
  if (call.algorithm == Algorithm::kOneShot)
    return reduces ? Routine::kStagedReduce : Routine::kStagedMove;
  return reduces ? Routine::kStagedTwoShot : Routine::kStagedBroadcast;
}

// What the tables go by. A rank of an uneven all-to-all knows only its own parts.
uint64_t MessageBytes(const Request& request, int ranks) {
  if (request.operation == Operation::kAllToAllV) return abi::kMaxBytes;
  if (abi::IsUneven(request.operation)) {
    const auto parts =
        request.operation == Operation::kAllGatherV ? request.receives : request.sends;
    return std::ranges::max(parts, {}, &Part::bytes).bytes * ranks;
  }
  return request.bytes() *
         (DividesInput(request.operation) || DividesOutput(request.operation) ? ranks : 1);
}

}  // namespace

Planner::Planner(const PlannerSetup& setup)
    : shape_(setup.shape), rules_(setup.rules.begin(), setup.rules.end()) {
  for (int rank = 0; rank < std::min(shape_.size, CallArguments::kNearRanks); ++rank) {
    common_.near_scratch[rank] = reinterpret_cast<std::byte*>(setup.scratch[rank]);
  }
  common_.rank = setup.rank;
  common_.size = shape_.size;
  common_.control = reinterpret_cast<Control*>(setup.scratch[setup.rank]);
  common_.layout = LayoutFor(shape_);
  common_.max_blocks = shape_.max_blocks;
  common_.status = setup.status;
  common_.scratch_on_device = reinterpret_cast<const uint64_t*>(setup.scratch_on_device);
  common_.multicast_scratch = reinterpret_cast<Control*>(setup.scratch_multicast);
}

uint64_t Planner::ExportRow(uint32_t slot) const {
  return BitsOf(common_.control) + offsetof(Control, exports) + slot * sizeof(Control::exports[0]);
}

const char* Planner::MultimemObstacle(const Request& request) const {
  if (common_.multicast_scratch == nullptr) return "the group has no multicast";
  if (!Offers(request.operation, Algorithm::kMultimemOneShot) &&
      !Offers(request.operation, Algorithm::kMultimemTwoShot)) {
    return "the operation has none";
  }
  if (Reduces(request.operation)) {
    if (shape_.deterministic) return "the group is deterministic";
    if (request.reduction != abi::Reduction::kSum || request.type > abi::DataType::kBfloat16) {
      return "the switch is used only for sums of float32, float16 and bfloat16";
    }
    if (request.rows > 1) return "the input is in rows";
    if (request.input.multicast == 0)
      return "the input is not in a window with a multicast address";
  }
  if (!Reduces(request.operation) || request.operation == Operation::kAllReduce) {
    if (request.output.multicast == 0)
      return "the output is not in a window with a multicast address";
  }
  return request.sharing() == Sharing::kNone ? "the input and output must both be in windows"
                                             : nullptr;
}

abi::Call Planner::Decide(const Request& request) const {
  const Sharing sharing = request.sharing();
  const bool may_be_in_place =
      sharing == Sharing::kBoth ||
      (sharing == Sharing::kInput && request.operation == Operation::kAllReduce);
  abi::Call call{.operation = request.operation,
                 .type = request.type,
                 .reduction = request.reduction,
                 .algorithm = request.algorithm,
                 .count = request.count,
                 .root = static_cast<uint32_t>(request.root),
                 .blocks = request.blocks,
                 .in_place = may_be_in_place && request.input.address == request.output.address,
                 .scale_bits = std::bit_cast<uint64_t>(request.scale)};
  if (sharing == Sharing::kInput || sharing == Sharing::kBoth) call.input = request.input.place;
  if (sharing == Sharing::kOutput || sharing == Sharing::kBoth) call.output = request.output.place;
  if (request.rows > 1) call.output.offset = request.rows;
  if (abi::IsUneven(call.operation)) call.input.offset = 0;

  const Situation situation{call.operation, MessageBytes(request, shape_.size),
                            sharing != Sharing::kNone, MultimemObstacle(request) == nullptr};
  if (call.algorithm == Algorithm::kAuto && request.rows > 1) call.algorithm = Algorithm::kOneShot;
  if (call.algorithm == Algorithm::kAuto) {
    const auto rule = std::ranges::find_if(rules_, [&](const Rule& each) {
      return each.operation == call.operation && each.on_windows == situation.on_windows &&
             situation.bytes <= each.up_to;
    });
    const auto usable = [&](Algorithm algorithm) {
      const bool clobbers = algorithm == Algorithm::kMultimemOneShot && call.in_place &&
                            call.operation == Operation::kAllReduce;
      return IsMultimem(algorithm) ? situation.multimem && !clobbers
                                   : algorithm != Algorithm::kAuto;
    };
    const bool follow = rule != rules_.end() && usable(rule->algorithm);
    call.algorithm = follow ? rule->algorithm : ChooseAlgorithm(shape_, situation);
    if (follow && call.blocks == 0) call.blocks = std::min(rule->blocks, shape_.max_blocks);
  }
  if (call.blocks == 0) call.blocks = ChooseBlocks(shape_, situation, call.algorithm);
  return call;
}

Launch Planner::HeadersOnly(Routine routine, const abi::Call& call) const {
  Launch launch(FindKernel(routine), 1, ThreadsFor(0, shape_.size), kWith<CallArguments>, common_);
  std::get<CallArguments>(launch.arguments).fingerprint = abi::Pack(call);
  return launch;
}

Launch Planner::Barrier() const {
  return HeadersOnly(
      common_.multicast_scratch != nullptr ? Routine::kMultimemBarrier : Routine::kBarrier, {});
}

Launch Planner::ProbeMulticast() const { return HeadersOnly(Routine::kProbeMulticast, {}); }

Launch Planner::Collective(const Request& request) const {
  abi::Call call = Decide(request);
  if (abi::IsUneven(call.operation)) return Uneven(request, call);
  if (call.count == 0) {
    call.blocks = 1;
    return HeadersOnly(Routine::kBarrier, call);
  }
  const bool direct = call.operation != Operation::kAllReduce &&
                      call.algorithm != Algorithm::kPush && request.sharing() != Sharing::kNone;
  return direct || IsMultimem(call.algorithm) ? OnWindows(request, call) : InSteps(request, call);
}

size_t Planner::KernelFor(Routine routine, const Request& request) const {
  const bool plain_sum = request.reduction == abi::Reduction::kSum && request.rows == 1;
  return FindKernel(routine, plain_sum ? request.type : abi::DataType::kNone, shape_.size);
}

void Planner::Describe(const Request& request, const abi::Call& call, CallArguments& args) const {
  args.input = request.input.address;
  args.output = request.output.address;
  args.bytes = request.bytes();
  args.fingerprint = abi::Pack(call);
  args.routes = request.routes();
  args.arithmetic = {request.type, request.reduction, shape_.size, request.scale,
                     common_.control->weights};
  args.alignment = AlignmentOf(BitsOf(args.input) | BitsOf(args.output) | args.routes.send_stride |
                               args.routes.receive_stride);
}

std::vector<Step> Planner::ShareWeight(abi::DataType type, const void* on_device,
                                       uint64_t bits) const {
  uint64_t* own = &common_.control->weights[common_.rank];
  Request gather{.operation = Operation::kAllGather, .type = abi::DataType::kUint64};
  gather.count = 1;
  gather.algorithm = Algorithm::kPush;
  gather.input.address = reinterpret_cast<std::byte*>(own);
  gather.output.address = reinterpret_cast<std::byte*>(common_.control->weights);
  if (on_device != nullptr)
    return {EngineCopy{own, on_device, ElementBytes(type)}, Collective(gather)};
  auto* halves = reinterpret_cast<uint32_t*>(own);
  return {WriteValue{halves, static_cast<uint32_t>(bits)},
          WriteValue{halves + 1, static_cast<uint32_t>(bits >> 32)}, Collective(gather)};
}

uint64_t Planner::SliceLimit(Routine routine, bool in_place, uint32_t blocks) const {
  const uint64_t slot = common_.layout.staging_slot_bytes;
  switch (routine) {
    case Routine::kPush:
    case Routine::kPushTwoShot:
    case Routine::kPushMove:
    case Routine::kPushReduce:
      return common_.layout.inbox_slot_bytes / 2;
    case Routine::kOneShot:
      return in_place ? slot : abi::kMaxBytes + 1;
    case Routine::kTwoShot:
    case Routine::kWindowReduce:
      // Blocks that sweep the message side by side suit DRAM better than a long run each.
      return std::max(kWindowChunkBytes / shape_.size / 8192, uint64_t{1}) * 8192;
    case Routine::kWindowMove:
    case Routine::kMultimem:
    case Routine::kPullUneven:
      return 8 * sizeof(Vector) * kMaxThreads;  // What a block has in flight at once.
    default:
      return std::min(slot, StagedSliceLimit(shape_, blocks));
  }
}

Launch Planner::InSteps(const Request& request, abi::Call call) const {
  // Give every block the same number of equal chunks, then drop any block that rounding left idle.
  const Routine routine = RoutineFor(call);
  const bool two_shot =
      call.algorithm == Algorithm::kTwoShot || call.algorithm == Algorithm::kPushTwoShot;
  const bool by_lines =
      call.algorithm == Algorithm::kPush || call.algorithm == Algorithm::kPushTwoShot;
  const uint64_t slices = two_shot ? shape_.size : 1;
  const uint64_t share = DivideUp(request.bytes(), slices * call.blocks);
  const uint64_t limit = SliceLimit(routine, call.in_place, call.blocks);
  // Long messages gain 2% when no warp's access straddles 512 bytes.
  const uint64_t unit = by_lines ? 16 : share > limit ? 512 : 128;
  // Most calls take one step and use every block, and need none of these divisions.
  const uint64_t even = share > limit ? DivideUp(share, DivideUp(share, limit)) : share;
  const uint64_t slice = (even + unit - 1) & ~(unit - 1);
  if ((call.blocks - 1) * slices * slice >= request.bytes()) {
    call.blocks = static_cast<uint32_t>(DivideUp(request.bytes(), slices * slice));
  }

  const size_t kernel = KernelFor(routine, request);
  const uint32_t threads = by_lines ? ThreadsFor(slice / 8, shape_.size) : kMaxThreads;
  const bool on_windows = routine == Routine::kOneShot || routine == Routine::kTwoShot;
  Launch launch = on_windows ? Launch(kernel, call.blocks, threads, kWith<WindowArguments>, common_)
                             : Launch(kernel, call.blocks, threads, kWith<CallArguments>, common_);
  CallArguments& args = on_windows ? std::get<WindowArguments>(launch.arguments)
                                   : std::get<CallArguments>(launch.arguments);
  Describe(request, call, args);
  args.slice_bytes = slice;
  if (auto* tables = std::get_if<WindowArguments>(&launch.arguments)) {
    uint64_t bits = args.alignment;
    for (int rank = 0; rank < shape_.size; ++rank) {
      bits |= BitsOf(tables->inputs.at[rank] = request.input.On(rank));
      if (request.output.in_window())
        bits |= BitsOf(tables->outputs.at[rank] = request.output.On(rank));
    }
    args.alignment = AlignmentOf(bits);
  }
  return launch;
}

Launch Planner::Uneven(const Request& request, const abi::Call& call) const {
  Routine routine =
      Reduces(call.operation) ? Routine::kStagedReduceUneven : Routine::kStagedMoveUneven;
  if (request.input.in_window()) routine = Routine::kPullUneven;
  Launch launch(FindKernel(routine), call.blocks, kMaxThreads, kWith<UnevenArguments>, common_);
  auto& args = std::get<UnevenArguments>(launch.arguments);
  Describe(request, call, args);
  args.uneven = true;
  args.slice_bytes = SliceLimit(routine, false, call.blocks);
  args.input_offset = request.input.place.offset;
  args.element_shift = std::countr_zero(abi::ElementBytes(request.type));
  uint64_t bits = args.alignment;
  for (int rank = 0; rank < shape_.size; ++rank) {
    args.sends[rank] = request.sends[rank];
    args.receives[rank] = request.receives[rank];
    if (request.input.in_window())
      args.windows.at[rank] = reinterpret_cast<std::byte*>(request.input.peers[rank]);
    for (const Part& part : {request.sends[rank], request.receives[rank]}) {
      args.bytes = std::max(args.bytes, part.bytes);
      if (part.bytes != 0) bits |= part.offset;
    }
  }
  args.alignment = AlignmentOf(bits);
  return launch;
}

}  // namespace symm::kernels

// Choosing a collective's algorithms and grid, and filling in its launch.

#include "kernels/planner.h"

#include <algorithm>
#include <bit>

#include "kernels/shaping.h"

namespace symm::kernels {
namespace {

using abi::Algorithm;
using abi::Operation;

// A block with more to do needs a kernel that keeps more loads in flight.
constexpr uint64_t kShortBytes = 32 << 10;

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

// Whether the direct algorithm writes to the peers' outputs. Between ordinary tensors only a
// two-shot does, since reading needs no fence.
bool WritesPeers(const Request& request, Algorithm direct) {
  if (direct == Algorithm::kMultimemOneShot) return !Reduces(request.operation);
  return direct == Algorithm::kTwoShot || direct == Algorithm::kMultimemTwoShot ||
         (direct == Algorithm::kOneShot && request.sharing() == Sharing::kOutput);
}

}  // namespace

Planner::Planner(const PlannerSetup& setup)
    : shape_(setup.shape), rules_(setup.rules.begin(), setup.rules.end()) {
  for (int rank = 0; rank < std::min(shape_.size, CallArguments::kNearRanks); ++rank) {
    common_.near_scratch[rank] = reinterpret_cast<std::byte*>(setup.scratch[rank]);
  }
  common_.rank = setup.rank;
  common_.size = shape_.size;
  common_.remote_atomics = shape_.remote_atomics;
  common_.control = reinterpret_cast<Control*>(setup.scratch[setup.rank]);
  common_.layout = LayoutFor(shape_);
  for (int i = 0; i < std::min(shape_.size, CallArguments::kNearRanks); ++i) {
    const int rank = (setup.rank + 1 + i) % shape_.size;
    common_.near_places[i] =
        PlaceAt(common_, rank, reinterpret_cast<std::byte*>(setup.scratch[rank]));
  }
  common_.status = setup.status;
  common_.scratch_on_device = reinterpret_cast<const uint64_t*>(setup.scratch_on_device);
  multicast_scratch_ = reinterpret_cast<std::byte*>(setup.scratch_multicast);
}

const char* Planner::MultimemObstacle(const Request& request) const {
  if (multicast_scratch_ == nullptr) return "the group has no multicast";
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
                 .scale_bits = std::bit_cast<uint64_t>(request.scale),
                 .rows = request.rows > 1 ? request.rows : 0,
                 .row_length = request.row_length};
  if (sharing == Sharing::kInput || sharing == Sharing::kBoth) call.input = request.input.place;
  if (sharing == Sharing::kOutput || sharing == Sharing::kBoth) call.output = request.output.place;
  if (abi::IsUneven(call.operation)) call.input.offset = 0;

  if (call.algorithm == Algorithm::kAuto && request.rows > 1) call.algorithm = Algorithm::kOneShot;

  Choose({call.operation, MessageBytes(request, shape_.size), sharing != Sharing::kNone,
          MultimemObstacle(request) == nullptr,
          call.in_place && call.operation == Operation::kAllReduce},
         !abi::IsUneven(call.operation) && call.count != 0, call);
  return call;
}

void Planner::Choose(Situation situation, bool shareable, abi::Call& call) const {
  const Algorithm asked = call.algorithm;
  const auto choose = [&](uint32_t& blocks) {
    const auto rule = std::ranges::find_if(rules_, [&](const Rule& each) {
      return each.operation == call.operation && each.on_windows == situation.on_windows &&
             situation.bytes <= each.up_to;
    });
    const auto usable = [&](Algorithm algorithm) {
      const bool clobbers = algorithm == Algorithm::kMultimemOneShot && situation.in_place;
      return IsMultimem(algorithm) ? situation.multimem && !clobbers
                                   : algorithm != Algorithm::kAuto;
    };
    if (asked != Algorithm::kAuto) return asked;
    if (rule == rules_.end() || !usable(rule->algorithm)) return ChooseAlgorithm(shape_, situation);
    if (blocks == 0) blocks = std::min(rule->blocks, shape_.max_blocks);
    return rule->algorithm;
  };

  call.algorithm = choose(call.blocks);
  uint32_t blocks = ChooseBlocks(shape_, situation, call.algorithm);
  if (!situation.on_windows && shareable && shape_.shares_memory) {
    situation.on_windows = true;
    uint32_t unused = 0;
    if (const Algorithm direct = choose(unused); direct != Algorithm::kPush) {
      call.if_shared = direct;
      blocks = std::max(blocks, ChooseBlocks(shape_, situation, direct));
    }
    // No kernel has both of these, or no lean one.
    if (call.if_shared == Algorithm::kOneShot && call.algorithm == Algorithm::kTwoShot &&
        call.operation != Operation::kBroadcast) {
      call.if_shared = Algorithm::kTwoShot;
    }
    if (call.if_shared == Algorithm::kPushTwoShot && !UsesInbox(call.algorithm))
      call.if_shared = Algorithm::kTwoShot;
    if (call.operation == Operation::kAllReduceRmsNorm && call.if_shared == Algorithm::kTwoShot &&
        UsesInbox(call.algorithm)) {
      call.if_shared = Algorithm::kPushTwoShot;
    }
  }
  if (call.blocks == 0) call.blocks = blocks;
}

Launch Planner::Open(const abi::Call& call) const {
  Launch launch(kIndexOf<kernels::Barrier>, 1, ThreadsFor(uint64_t{16} * shape_.size, 1),
                kWith<CallArguments>, common_);
  Sign(call, std::get<CallArguments>(launch.arguments));
  return launch;
}

Launch Planner::Close(const abi::Call& call) const {
  Launch launch = Open(call);
  launch.kernel = kIndexOf<Rejoin>;
  return launch;
}

Launch Planner::ProbeMulticast() const {
  return {kIndexOf<kernels::ProbeMulticast>, 1, 32, kWith<MulticastArguments>,
          MulticastArguments{common_, nullptr, multicast_scratch_}};
}

uint64_t Planner::ExportRow(uint32_t slot) const {
  return BitsOf(common_.control) + offsetof(Control, exports) + slot * sizeof(Control::exports[0]);
}

Launch Planner::Collective(const Request& request) const {
  abi::Call call = Decide(request);
  if (abi::IsUneven(call.operation)) return Uneven(request, call);
  if (call.count != 0) return Even(request, call);
  call.blocks = 1;
  return Open(call);
}

std::vector<Step> Planner::InTurns(const Request& request) const {
  Launch launch = Collective(request);
  const uint32_t blocks = launch.blocks;
  const uint64_t bytes = request.operation == Operation::kAllToAllV
                             ? std::get<UnevenArguments>(launch.arguments).bytes * shape_.size
                             : MessageBytes(request, shape_.size);
  const uint32_t at_once = OverlappingBlocks(shape_, bytes);
  const auto turns = static_cast<uint32_t>(DivideUp(blocks, at_once));
  launch.starts_early = false;
  std::vector<Step> steps;
  steps.reserve(turns);
  for (uint32_t turn = 0; turn < turns; ++turn) {
    const uint32_t first = blocks * turn / turns;
    launch.blocks = blocks * (turn + 1) / turns - first;
    std::visit([&](auto& args) { args.turn = {first, blocks}; }, launch.arguments);
    steps.emplace_back(launch);
  }
  return steps;
}

void Planner::Describe(const Request& request, CallArguments& args) const {
  args.input = request.input.address;
  args.output = request.output.address;
  args.bytes = request.bytes();
  args.routes = request.routes();
  const auto size = static_cast<uint32_t>(shape_.size);
  args.arithmetic = {request.type,
                     request.reduction,
                     shape_.size,
                     request.scale,
                     common_.control->weights,
                     std::has_single_bit(size) ? 1 / static_cast<float>(size) : 0};
  args.alignment = AlignmentOf(BitsOf(args.input) | BitsOf(args.output) | args.routes.send_stride |
                               args.routes.receive_stride);
}

void Planner::Share(const Request& request, uint64_t input_bytes, uint64_t output_bytes,
                    CallArguments& args) const {
  if (args.access == Access::kWindows) {
    uint64_t bits = args.alignment;
    const auto locate = [&](const Operand& operand) {
      for (const uint64_t start : operand.peers) bits |= start;
      return Locator{reinterpret_cast<const void*>(operand.peers_on_device), operand.place.offset,
                     0};
    };
    if (request.sharing() != Sharing::kOutput) args.shared_input = locate(request.input);
    if (args.writes_peers) args.shared_output = locate(request.output);
    args.alignment = AlignmentOf(bits | args.shared_input.offset | args.shared_output.offset);
    return;
  }
  if (args.access == Access::kNone || request.exporter == nullptr) return;

  // Peers count on what they are offered being aligned.
  const auto offer = [&](const std::byte* address, uint64_t bytes, Locator& locator) {
    if (BitsOf(address) % 16 != 0) return false;
    const Export found = request.exporter->Find(address, bytes);
    locator = {reinterpret_cast<const void*>(ExportRow(found.slot)), found.offset, found.id};
    return found.id != 0;
  };
  // A rank that the peers need nothing of still takes part only while a row of its own is filled:
  // zeroing its rows is what keeps it away from mappings that its process is about to close.
  const bool needs_output = output_bytes != 0 && (args.writes_peers || input_bytes == 0);
  if ((input_bytes == 0 || offer(args.input, input_bytes, args.shared_input)) &&
      (!needs_output || offer(args.output, output_bytes, args.shared_output))) {
    args.access = Access::kOffered;
  }
}

Launch Planner::Even(const Request& request, abi::Call call) const {
  const bool reduces = Reduces(call.operation);
  const auto size = static_cast<uint32_t>(shape_.size);
  if (size == 1 && call.operation == Operation::kBroadcast && IsSliced(call.algorithm))
    call.algorithm = Algorithm::kOneShot;
  const bool multimem = IsMultimem(call.algorithm);
  Launch launch = multimem ? Launch(kIndexOf<Multimem>, 0, 0, kWith<MulticastArguments>, common_)
                           : Launch(0, 0, 0, kWith<CallArguments>, common_);
  CallArguments& args = multimem ? std::get<MulticastArguments>(launch.arguments)
                                 : std::get<CallArguments>(launch.arguments);
  Describe(request, args);
  const bool overwrites = call.operation == Operation::kAllReduce && args.input == args.output;
  SetAlgorithms(call, request.sharing() != Sharing::kNone, overwrites, args);
  args.writes_peers = WritesPeers(request, args.direct);
  if (!overwrites || args.direct != Algorithm::kOneShot) {
    const bool sends = !OnlyRootSends(call.operation) || common_.rank == request.root;
    const bool receives = !OnlyRootReceives(call.operation) || common_.rank == request.root;
    Share(request, sends ? args.bytes * (DividesInput(call.operation) ? size : 1) : 0,
          receives ? args.bytes * (DividesOutput(call.operation) ? size : 1) : 0, args);
  }

  const bool sliced = IsSliced(args.direct) || IsSliced(args.indirect);
  const uint32_t parts = DividesInput(call.operation) || DividesOutput(call.operation) ? size : 1;
  const uint32_t slots = DividesInput(call.operation) ? size : 1;
  const uint32_t unit = kTileBytes * (sliced ? size : 1);
  call.blocks = SettleBlocks(call.blocks, [&](uint32_t blocks) {
    uint32_t limit = std::max(kSweptBytes / (slots * kTileBytes), 1U) * kTileBytes;
    if (args.indirect != Algorithm::kAuto)
      limit = ScratchLimit(shape_, args.layout, blocks, args.indirect, slots);
    if (UsesInbox(args.direct))
      limit = std::min(limit, ScratchLimit(shape_, args.layout, blocks, args.direct, slots));
    args.chunk_bytes = ChunkBytes(args.bytes, blocks, limit, unit);
    return static_cast<uint32_t>(
        std::min<uint64_t>(blocks, DivideUp(args.bytes, args.chunk_bytes)));
  });
  args.slot_bytes = static_cast<uint32_t>(
      IsSliced(args.indirect) ? RoundUp(DivideUp(args.chunk_bytes, size), 16) : args.chunk_bytes);
  // A reduction's thread takes a vector from every rank, unless it first has to send them.
  uint64_t busy =
      uint64_t{args.chunk_bytes} * (reduces && args.indirect == Algorithm::kAuto ? 1 : parts);
  if (!reduces && args.indirect == Algorithm::kPush) busy = uint64_t{args.chunk_bytes} * size;
  args.one_chunk = uint64_t{call.blocks} * args.chunk_bytes >= args.bytes &&
                   (UsesInbox(args) || busy / (sliced ? size : 1) <= kShortBytes);
  Sign(call, args);

  launch.blocks = call.blocks;
  uint32_t most_threads = kMaxThreads;
  if (auto* switched = std::get_if<MulticastArguments>(&launch.arguments)) {
    if (reduces) switched->multicast_input = request.input.OnAll();
    if (args.writes_peers && call.operation != Operation::kReduce)
      switched->multicast_output = request.output.OnAll();
  } else {
    const Choice choice = ChooseKernel(Catalog(), args);
    launch.kernel = choice.kernel;
    most_threads = choice.most_threads;
  }
  launch.threads = ThreadsFor(busy, shape_.size, most_threads);
  return launch;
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

Launch Planner::Uneven(const Request& request, const abi::Call& call) const {
  Launch launch(kIndexOf<kernels::Uneven>, call.blocks, kMaxThreads, kWith<UnevenArguments>,
                common_);
  auto& args = std::get<UnevenArguments>(launch.arguments);
  Describe(request, args);
  Sign(call, args);
  SetAlgorithms(call, request.input.in_window(), false, args);
  Share(request, 0, 0, args);
  args.uneven = true;
  args.chunk_bytes = args.slot_bytes =
      args.access == Access::kWindows
          ? kSweptBytes / 2
          : ScratchLimit(shape_, args.layout, call.blocks, Algorithm::kOneShot, shape_.size);
  args.element_shift = std::countr_zero(abi::ElementBytes(request.type));
  uint64_t bits = args.alignment;
  for (int rank = 0; rank < shape_.size; ++rank) {
    args.sends[rank] = request.sends[rank];
    args.receives[rank] = request.receives[rank];
    for (const Part& part : {request.sends[rank], request.receives[rank]}) {
      args.bytes = std::max(args.bytes, part.bytes);
      if (part.bytes != 0) bits |= part.offset;
    }
  }
  args.alignment = AlignmentOf(bits);
  return launch;
}

}  // namespace symm::kernels

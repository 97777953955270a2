// The no-copy plans: which ranges each rank reads and writes.

#include <algorithm>

#include "kernels/planner.h"

namespace symm::kernels {
namespace {

using abi::Algorithm;
using abi::Operation;

void AddSource(WindowArguments& args, const std::byte* source) {
  args.inputs.at[args.sources++] = const_cast<std::byte*>(source);
}
void AddTarget(WindowArguments& args, std::byte* target) {
  args.outputs.at[args.targets++] = target;
}

// Calls f for one rank, or for all. Each rank starts with itself, which spreads the links' load.
template <typename F>
void ForRanks(const CallArguments& args, int which, F f) {
  if (which != kEveryRank) return f(which);
  for (int rank = args.rank; rank < args.size; ++rank) f(rank);
  for (int rank = 0; rank < args.rank; ++rank) f(rank);
}

bool Includes(int which, int rank) { return which == kEveryRank || which == rank; }

// This rank's share of a message that `owners` ranks, counted from `first`, divide between them.
Part SliceOf(const CallArguments& args, int first, int owners) {
  const uint64_t slice = RoundUp(DivideUp(args.bytes, owners), 512);
  const uint64_t start =
      std::min(slice * ((args.rank + args.size - first) % args.size), args.bytes);
  return {start, std::min(slice, args.bytes - start)};
}

void PlanReduction(const Request& request, bool sliced, WindowArguments& args) {
  Part own{0, Includes(args.routes.receiver, args.rank) ? args.bytes : 0};
  if (sliced) own = SliceOf(args, 0, args.size);
  const uint64_t from = own.offset + args.rank * args.routes.send_stride;
  args.bytes = own.bytes;
  for (int rank = 0; rank < args.size; ++rank) AddSource(args, request.input.On(rank) + from);
  if (sliced) {
    ForRanks(args, args.routes.receiver,
             [&](int rank) { AddTarget(args, request.output.On(rank) + own.offset); });
  } else {
    AddTarget(args, args.output);
  }
}

// One source for every rank's output.
void PlanSpread(const Request& request, const std::byte* source, Part to, WindowArguments& args) {
  args.bytes = to.bytes;
  AddSource(args, source);
  ForRanks(args, kEveryRank, [&](int rank) {
    if (std::byte* target = request.output.On(rank) + to.offset; target != source)
      AddTarget(args, target);
  });
}

// Pushes parts into a shared output, or else pulls them from a shared input.
template <typename Move>
void ForEachMove(const Request& request, const CallArguments& args, Move move) {
  const Routes& routes = args.routes;
  const auto unless_there = [&](const std::byte* from, std::byte* to) {
    if (from != to) move(from, to);
  };
  if (request.sharing() == Sharing::kOutput) {
    ForRanks(args, routes.receiver, [&](int rank) {
      unless_there(args.input + rank * routes.send_stride,
                   request.output.On(rank) + args.rank * routes.receive_stride);
    });
  } else if (Includes(routes.receiver, args.rank)) {
    ForRanks(args, routes.sender, [&](int rank) {
      unless_there(request.input.On(rank) + args.rank * routes.send_stride,
                   args.output + rank * routes.receive_stride);
    });
  }
}

// Sets the alignment, and slices of at most `limit` of which each block gets equally many.
void Cut(WindowArguments& args, uint64_t runs, uint32_t blocks, uint64_t limit) {
  uint64_t bits = args.routes.row_bytes;
  for (int i = 0; i < args.sources; ++i) bits |= BitsOf(args.inputs.at[i]);
  for (int i = 0; i < args.targets; ++i) bits |= BitsOf(args.outputs.at[i]);
  args.alignment = AlignmentOf(bits);
  const uint64_t bytes = std::max<uint64_t>(args.bytes, 1);
  const uint64_t steps = DivideUp(DivideUp(bytes, limit) * runs, blocks);
  args.slice_bytes = RoundUp(DivideUp(bytes, steps * blocks / runs), 512);
}

}  // namespace

Launch Planner::OnWindows(const Request& request, const abi::Call& call) const {
  Launch launch(0, call.blocks, kMaxThreads, kWith<WindowArguments>, common_);
  auto& args = std::get<WindowArguments>(launch.arguments);
  Describe(request, call, args);
  const bool multimem = IsMultimem(call.algorithm);
  const bool reduces = Reduces(call.operation);
  const bool sliced =
      call.algorithm == Algorithm::kTwoShot || call.algorithm == Algorithm::kMultimemTwoShot;

  Part spread{};
  if (reduces) {
    PlanReduction(request, sliced, args);
  } else if (call.operation == Operation::kAllGather && request.sharing() == Sharing::kOutput) {
    spread = {args.rank * args.bytes, args.bytes};
    PlanSpread(request, args.input, spread, args);
  } else if (call.operation == Operation::kBroadcast && (sliced || multimem)) {
    // Over links the root takes no slice, so that the message leaves it only once.
    const bool spare_root = shape_.topology == Topology::kGpuPerRank && args.size > 1;
    spread = multimem
                 ? SliceOf(args, request.root, 1)
                 : SliceOf(args, (request.root + 1) % args.size, args.size - (spare_root ? 1 : 0));
    PlanSpread(request, request.input.On(request.root) + spread.offset, spread, args);
  } else {
    ForEachMove(request, args, [&](const std::byte* from, std::byte* to) {
      AddSource(args, from);
      AddTarget(args, to);
    });
  }

  Routine routine = reduces ? Routine::kWindowReduce : Routine::kWindowMove;
  if (multimem) {
    routine = Routine::kMultimem;
    if (reduces) {
      spread.offset = args.inputs.at[0] - request.input.On(0);
      args.multicast_input = request.input.OnAll() + spread.offset;
    }
    if (!reduces || (sliced && call.operation == Operation::kAllReduce)) {
      args.multicast_output = request.output.OnAll() + spread.offset;
    }
  }
  launch.kernel = KernelFor(routine, request);
  Cut(args, reduces ? 1 : std::max(args.sources, 1), call.blocks,
      SliceLimit(routine, false, call.blocks));
  return launch;
}

Launch Planner::Copy(std::byte* to, const std::byte* from, uint64_t bytes) const {
  const uint32_t blocks =
      ChooseBlocks(shape_, {Operation::kSend, bytes, true}, Algorithm::kOneShot);
  Launch launch(FindKernel(Routine::kWindowMove), blocks, kMaxThreads, kWith<WindowArguments>,
                common_);
  auto& args = std::get<WindowArguments>(launch.arguments);
  args.alone = true;
  args.bytes = bytes;
  AddSource(args, from);
  AddTarget(args, to);
  Cut(args, 1, blocks, SliceLimit(Routine::kWindowMove, false, blocks));
  return launch;
}

Launch Planner::ReduceAlone(const Request& request, std::span<const std::byte* const> parts) const {
  const Situation situation{Operation::kReduceScatter, request.bytes() * parts.size(), true};
  const uint32_t blocks =
      request.blocks != 0 ? request.blocks : ChooseBlocks(shape_, situation, Algorithm::kOneShot);
  Launch launch(KernelFor(Routine::kWindowReduce, request), blocks, kMaxThreads,
                kWith<WindowArguments>, common_);
  auto& args = std::get<WindowArguments>(launch.arguments);
  Describe(request, {}, args);
  args.alone = true;
  for (const std::byte* part : parts) AddSource(args, part);
  AddTarget(args, args.output);
  Cut(args, 1, blocks, SliceLimit(Routine::kWindowReduce, false, blocks));
  return launch;
}

// The engines cannot look at the headers' verdict, so they only ever read the peers' windows.
std::vector<Step> Planner::OnCopyEngines(const Request& request) const {
  const abi::Call call = Decide(request);
  const uint64_t bytes = request.bytes();
  const int own = common_.rank;
  std::vector<Step> steps;
  const auto copy = [&](std::byte* to, const std::byte* from, uint64_t length) {
    if (to != from && length != 0) steps.emplace_back(EngineCopy{to, from, length});
  };

  const bool from_outputs = request.sharing() == Sharing::kOutput;
  if (from_outputs) copy(request.output.address + own * bytes, request.input.address, bytes);
  steps.emplace_back(Open(call));
  if (call.operation == Operation::kAllGather) {
    ForRanks(common_, kEveryRank, [&](int rank) {
      copy(request.output.address + rank * bytes,
           from_outputs ? request.output.On(rank) + rank * bytes : request.input.On(rank), bytes);
    });
  }
  // Between the two barriers no peer writes to our staging, so all of it can take their parts.
  std::byte* staging =
      reinterpret_cast<std::byte*>(common_.control) + common_.layout.staging_offset;
  const uint64_t room =
      (common_.layout.mailbox_offset - common_.layout.staging_offset) / shape_.size / 512 * 512;
  for (uint64_t at = 0; call.operation == Operation::kReduceScatter && at < bytes; at += room) {
    Request piece = request;
    piece.output.address += at;
    piece.count = std::min(room, bytes - at) / abi::ElementBytes(request.type);
    piece.blocks = call.blocks;
    std::array<const std::byte*, abi::kMaxRanks> parts{};
    ForRanks(common_, kEveryRank, [&](int rank) {
      const std::byte* part = request.input.On(rank) + own * bytes + at;
      if (rank != own) copy(staging + rank * room, part, piece.bytes());
      parts[rank] = rank == own ? part : staging + rank * room;
    });
    steps.emplace_back(ReduceAlone(piece, std::span(parts).first(shape_.size)));
  }
  steps.emplace_back(Close(call));
  return steps;
}

}  // namespace symm::kernels

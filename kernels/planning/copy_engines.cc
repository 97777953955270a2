// The plans in which copy engines move the data, and the launches that wait for nobody.

#include <algorithm>
#include <array>

#include "kernels/planning/shaping.h"

namespace symm::kernels {

using abi::Algorithm;
using abi::Operation;

Launch PlanCopy(const Planner& planner, std::byte* to, const std::byte* from, uint64_t bytes) {
  const uint32_t blocks =
      ChooseBlocks(planner.shape(), {Operation::kSend, bytes, true}, Algorithm::kOneShot);
  Launch launch(kIndexOf<LocalCopy>, blocks, kMaxThreads, kWith<CallArguments>, planner.common());
  auto& args = std::get<CallArguments>(launch.arguments);
  args.input = from;
  args.output = to;
  args.bytes = bytes;
  args.alignment = AlignmentOf(BitsOf(from) | BitsOf(to));
  args.chunk_bytes = ChunkBytes(bytes, blocks, kSweptBytes, kTileBytes);
  return launch;
}

Launch PlanLocalReduction(const Planner& planner, const Request& request,
                          std::span<const std::byte* const> parts) {
  const Situation situation{Operation::kReduceScatter, request.bytes() * parts.size(), true};
  const uint32_t blocks = request.blocks != 0
                              ? request.blocks
                              : ChooseBlocks(planner.shape(), situation, Algorithm::kOneShot);
  Launch launch(0, blocks, kMaxThreads, kWith<LocalArguments>, planner.common());
  auto& args = std::get<LocalArguments>(launch.arguments);
  Describe(request, args);
  launch.kernel = ChooseKernel(Catalog(), args).kernel;
  uint64_t bits = BitsOf(args.output);
  for (size_t rank = 0; rank < parts.size(); ++rank)
    bits |= BitsOf(args.parts.at[rank] = const_cast<std::byte*>(parts[rank]));
  args.alignment = AlignmentOf(bits);
  args.chunk_bytes = ChunkBytes(args.bytes, blocks, kSweptBytes / 4, kTileBytes);
  return launch;
}

// The engines cannot look at the greetings' verdict, so they only ever read the peers' windows.
std::vector<Step> PlanOnCopyEngines(const Planner& planner, const Request& request) {
  const abi::Call call = planner.Decide(request);
  const uint64_t bytes = request.bytes();
  const CallArguments& common = planner.common();
  const int own = common.rank;
  std::vector<Step> steps;
  const auto copy = [&](std::byte* to, const std::byte* from, uint64_t length) {
    if (to != from && length != 0) steps.emplace_back(EngineCopy{to, from, length});
  };

  const bool from_outputs = request.sharing() == Sharing::kOutput;
  if (from_outputs) copy(request.output.address + own * bytes, request.input.address, bytes);
  steps.emplace_back(PlanOpening(planner, call));
  // Each rank starts with itself, which spreads the links' load.
  for (int i = 0; call.operation == Operation::kAllGather && i < common.size; ++i) {
    const int rank = (own + i) % common.size;
    copy(request.output.address + rank * bytes,
         from_outputs ? request.output.On(rank) + rank * bytes : request.input.On(rank), bytes);
  }
  // Between the two barriers no peer writes to our staging, so all of it can take their parts.
  std::byte* staging = reinterpret_cast<std::byte*>(common.control) + common.layout.staging_offset;
  const uint64_t room =
      (common.layout.mailbox_offset - common.layout.staging_offset) / common.size / 512 * 512;
  for (uint64_t at = 0; call.operation == Operation::kReduceScatter && at < bytes; at += room) {
    Request piece = request;
    piece.output.address += at;
    piece.count = std::min(room, bytes - at) / abi::ElementBytes(request.type);
    piece.blocks = call.blocks;
    std::array<const std::byte*, abi::kMaxRanks> parts{};
    for (int i = 0; i < common.size; ++i) {
      const int rank = (own + i) % common.size;
      const std::byte* part = request.input.On(rank) + own * bytes + at;
      if (rank != own) copy(staging + rank * room, part, piece.bytes());
      parts[rank] = rank == own ? part : staging + rank * room;
    }
    steps.emplace_back(PlanLocalReduction(planner, piece, std::span(parts).first(common.size)));
  }
  steps.emplace_back(PlanClosing(planner, call));
  return steps;
}

}  // namespace symm::kernels

// The plans of the fused norm, and of the calls whose routes are on the device.

#include <algorithm>
#include <bit>

#include "kernels/planner.h"

namespace symm::kernels {
namespace {

using abi::Algorithm;
using abi::Operation;

uint64_t BitsOfNumber(uint64_t number) {
  return std::bit_cast<uint64_t>(static_cast<double>(number));
}

bool ByLines(Algorithm algorithm) {
  return algorithm == Algorithm::kPush || algorithm == Algorithm::kPushTwoShot;
}

constexpr uint64_t kTileBytes = 512;
constexpr uint64_t kNormWarps = kNormThreads / 32;

// How many vectors a thread holds, in a block of that many tiles.
uint64_t HeldFor(uint64_t tiles) { return std::bit_ceil(DivideUp(tiles, kNormWarps)); }

// Two-shot has a tile for each rank. Two warps are enough to carry the header of eight.
uint64_t FewestTiles(const CallArguments& common, Algorithm algorithm) {
  return algorithm == Algorithm::kPush ? 2 : std::max(common.size, 2);
}

// Into how few segments a row can be cut, for one round of lines each.
uint64_t FewestSegments(const NormRequest& request, const CallArguments& common,
                        Algorithm algorithm) {
  const uint64_t slot = common.layout.inbox_slot_bytes / (2 * kTileBytes);
  uint64_t tiles =
      algorithm == Algorithm::kPush
          ? std::min(slot, NormArguments::kMostHeldInPush * kNormWarps)
          : std::min(slot * common.size, NormArguments::kMostHeldInPushTwoShot * kNormWarps);
  tiles -= tiles % HeldFor(tiles);
  return tiles < FewestTiles(common, algorithm) ? UINT32_MAX
                                                : DivideUp(request.row_bytes(), tiles * kTileBytes);
}

// Each of these two gives the blocks that it uses.
uint32_t CutIntoSegments(uint64_t fewest, uint64_t fewest_tiles, uint32_t blocks,
                         NormArguments& args) {
  args.segments = static_cast<uint32_t>(
      std::max(fewest, std::min<uint64_t>(blocks / args.rows, kMaxClusterBlocks)));
  // Rounding up may save segments. The second pass makes the cut a function of their number, which
  // is all that the header shows.
  for (int pass = 0; pass < 2; ++pass) {
    const uint64_t tiles =
        std::max(DivideUp(args.row_bytes, args.segments * kTileBytes), fewest_tiles);
    args.held = static_cast<uint32_t>(HeldFor(tiles));
    args.threads = static_cast<uint32_t>(DivideUp(tiles, args.held) * 32);
    args.slice_bytes = uint64_t{args.threads} * args.held * sizeof(Vector);
    args.segments = static_cast<uint32_t>(DivideUp(args.row_bytes, args.slice_bytes));
  }
  args.per_segment = (1 << 16) / args.segments + 1;
  return args.rows * args.segments;
}

// A block's warps divide evenly among a power of two of rows.
uint32_t CutIntoChunks(uint64_t limit, uint32_t blocks, NormArguments& args) {
  args.slice_bytes = std::min<uint64_t>(args.row_bytes, limit);
  args.segments = static_cast<uint32_t>(DivideUp(args.row_bytes, limit));
  const uint64_t share = DivideUp(args.rows, blocks);
  const uint64_t most =
      std::bit_floor(std::clamp<uint64_t>(limit / args.row_bytes, 1, NormArguments::kMaxChunkRows));
  args.chunk_rows = static_cast<uint32_t>(DivideUp(share, DivideUp(share, most)));
  return std::min(blocks, static_cast<uint32_t>(DivideUp(args.rows, args.chunk_rows)));
}

// The kernel of window_norm.h that speaks the same protocol, if there is one.
Launch OnWindowsIfItCan(const Launch& general, abi::DataType type) {
  const auto& args = std::get<NormArguments>(general.arguments);
  const Routine routine = kKernels[general.kernel].routine == Routine::kPairNorm
                              ? Routine::kWindowPairNorm
                              : Routine::kWindowTwoShotNorm;
  const size_t kernel = FindKernel(routine, type, args.size);
  if (kernel == kNoKernel || !args.on_windows || !args.holds_rows() || args.segments > 1)
    return general;
  return {kernel, general.blocks, kMaxThreads, kWith<WideNormArguments>, WideNormArguments{args}};
}

}  // namespace

bool Planner::Fits(const NormRequest& request, Algorithm algorithm) const {
  if (algorithm == Algorithm::kOneShot) {
    return shape_.size == 2 && request.input.in_window() && request.input.address != request.normed;
  }
  if (!ByLines(algorithm)) return algorithm == Algorithm::kTwoShot;
  const uint64_t segments = FewestSegments(request, common_, algorithm);
  return segments <= NormArguments::kMaxSegments &&
         segments * request.rows <=
             (request.blocks != 0 ? request.blocks : shape_.preferred_blocks);
}

Algorithm Planner::ChooseForNorm(const NormRequest& request) const {
  if (request.algorithm != Algorithm::kAuto) return request.algorithm;
  const Algorithm plain = ChooseAlgorithm(
      shape_, {Operation::kAllReduce, uint64_t{request.rows} * request.row_bytes(), true});
  if (plain == Algorithm::kPush && Fits(request, plain)) return plain;
  if (ByLines(plain) && Fits(request, Algorithm::kPushTwoShot)) return Algorithm::kPushTwoShot;
  return Fits(request, Algorithm::kOneShot) ? Algorithm::kOneShot : Algorithm::kTwoShot;
}

Launch Planner::Norm(const NormRequest& request) const {
  abi::Call call{.operation = Operation::kAllReduceRmsNorm,
                 .type = request.type,
                 .algorithm = ChooseForNorm(request),
                 .count = uint64_t{request.rows} * request.columns,
                 .scale_bits = BitsOfNumber(request.columns)};
  if (request.input.in_window()) call.input = request.input.place;
  if (call.count == 0) return Open(call);

  Launch launch(0, 0, kNormThreads, kWith<NormArguments>, common_);
  auto& args = std::get<NormArguments>(launch.arguments);
  args.input = request.input.address;
  args.output = request.normed;
  args.arithmetic = {request.type, abi::Reduction::kSum, shape_.size, 0};
  args.residual = request.residual;
  args.weight = request.weight;
  args.new_residual = request.new_residual;
  args.output_scale = request.scale;
  args.output_type = request.normed_type;
  args.epsilon = request.epsilon;
  args.per_column = 1 / static_cast<float>(request.columns);
  args.rows = request.rows;
  args.row_bytes = request.row_bytes();
  args.on_windows = request.input.in_window();
  args.inputs.at[args.rank] = request.input.address;
  uint64_t bits = args.row_bytes | BitsOf(args.input) | BitsOf(args.output) |
                  BitsOf(args.residual) | BitsOf(args.weight) | BitsOf(args.new_residual);
  for (int rank = 0; args.on_windows && rank < shape_.size; ++rank)
    bits |= BitsOf(args.inputs.at[rank] = request.input.On(rank));
  args.alignment = AlignmentOf(bits);

  const Situation situation{Operation::kAllReduce, uint64_t{args.rows} * args.row_bytes, true};
  const uint32_t blocks =
      request.blocks != 0 ? request.blocks : ChooseBlocks(shape_, situation, call.algorithm);
  Routine routine = Routine::kPairNorm;
  if (ByLines(call.algorithm)) {
    routine = call.algorithm == Algorithm::kPush ? Routine::kPushNorm : Routine::kPushTwoShotNorm;
    launch.blocks = CutIntoSegments(FewestSegments(request, common_, call.algorithm),
                                    FewestTiles(common_, call.algorithm), blocks, args);
    launch.threads = args.threads;
    if (args.segments <= kMaxClusterBlocks) launch.cluster = args.segments;
  } else {
    uint64_t limit = kNormChunkBytes;
    if (call.algorithm == Algorithm::kTwoShot) {
      routine = Routine::kTwoShotNorm;
      limit = std::min(limit, uint64_t{common_.layout.staging_slot_bytes} * shape_.size);
    }
    launch.blocks = CutIntoChunks(limit, blocks, args);
  }
  launch.kernel = FindKernel(routine, request.type, args.aligned() ? shape_.size : 0);
  call.blocks = launch.blocks;
  args.fingerprint = abi::Pack(call);
  return ByLines(call.algorithm) ? launch : OnWindowsIfItCan(launch, request.type);
}

// Ranks differ in their tokens, so the grid cannot depend on those.
Launch Planner::Routed(const RoutedRequest& request) const {
  const bool combines = request.operation == Operation::kMoeCombine;
  const Operand& shared = combines ? request.input : request.output;
  abi::Call call{.operation = request.operation,
                 .type = request.type,
                 .count = request.columns,
                 .blocks = request.blocks != 0 ? request.blocks : shape_.preferred_blocks,
                 .scale_bits = BitsOfNumber(request.experts)};
  if (shared.in_window()) (combines ? call.input : call.output) = shared.place;
  size_t kernel = FindKernel(Routine::kCountedAllToAll);
  if (request.operation != Operation::kAllToAllCounted) {
    (combines ? call.output : call.input).offset = request.capacity;
    kernel = combines ? FindKernel(Routine::kMoeCombine, request.type)
                      : FindKernel(Routine::kMoeDispatch);
  }

  Launch launch(kernel, call.blocks, kMaxThreads, kWith<RoutedArguments>, common_);
  auto& args = std::get<RoutedArguments>(launch.arguments);
  args.fingerprint = abi::Pack(call);
  args.input = request.input.address;
  args.output = request.output.address;
  args.bytes = request.columns * abi::ElementBytes(request.type);
  args.rows = request.rows;
  args.capacity = request.capacity;
  args.choices = request.choices;
  args.experts = request.experts;
  args.routing = request.routing;
  args.weights = request.weights;
  args.counts = request.counts;
  args.places = request.places;
  args.on_windows = shared.in_window();
  args.slice_bytes =
      SliceLimit(args.on_windows ? Routine::kWindowMove : Routine::kStagedMove, false, call.blocks);
  args.windows.at[args.rank] = shared.address;
  uint64_t bits = args.bytes | BitsOf(args.input) | BitsOf(args.output);
  for (int rank = 0; args.on_windows && rank < shape_.size; ++rank)
    bits |= BitsOf(args.windows.at[rank] = shared.On(rank));
  args.alignment = AlignmentOf(bits);
  return launch;
}

}  // namespace symm::kernels

// The plans of the fused norm, and of the calls whose routes are on the device.

#include <algorithm>
#include <bit>

#include "kernels/planning/shaping.h"

namespace symm::kernels {
namespace {

using abi::Algorithm;
using abi::Operation;

// What a block's threads hold with one vector each.
constexpr uint32_t kSegmentBytes = kMaxThreads * 16;

// Cuts the rows into chunks of at most `limit`, and gives the blocks that this uses.
uint32_t CutRows(uint32_t blocks, uint32_t limit, uint32_t unit, NormArguments& args) {
  const uint64_t fewest = DivideUp(args.row_bytes, std::min(limit, kSegmentBytes));
  const uint64_t room = std::min(blocks / args.rows, NormArguments::kMaxSegments);
  uint64_t segments = std::min<uint64_t>(room, std::max<uint64_t>(fewest, kMaxClusterBlocks));
  args.spread = segments >= fewest;
  if (!args.spread) segments = 1;
  args.chunk_bytes = static_cast<uint32_t>(
      std::min<uint64_t>(RoundUp(DivideUp(args.row_bytes, segments), unit), limit));
  args.segments = static_cast<uint32_t>(DivideUp(args.row_bytes, args.chunk_bytes));
  if (args.spread) return args.rows * args.segments;
  if (args.segments > 1) return std::min(blocks, args.rows);

  const uint64_t share = DivideUp(args.rows, blocks);
  const uint64_t most = std::min(limit / args.row_bytes, NormArguments::kMaxChunkRows);
  const uint64_t chunk_rows = DivideUp(share, DivideUp(share, most));
  args.chunk_bytes = static_cast<uint32_t>(chunk_rows * args.row_bytes);
  return static_cast<uint32_t>(std::min<uint64_t>(blocks, DivideUp(args.rows, chunk_rows)));
}

// Shares out a block's threads, of which it has at most `most`, among the rows that it holds.
void PlaceThreads(uint32_t most, NormArguments& args) {
  args.threads = ThreadsFor(args.chunk_bytes, args.size, most);
  const uint32_t width = std::min(args.chunk_bytes, args.row_bytes);
  if (!args.holds_rows()) return;
  const uint64_t tiles = DivideUp(width, kTileBytes);
  const uint64_t fewest_warps = DivideUp(
      tiles, args.spread && width <= most * 16 ? 1 : NormArguments::kMaxHeldBytes / 16 / most);
  const uint32_t rows = args.chunk_bytes / width;
  const uint64_t warps = std::clamp<uint64_t>(args.threads / 32 / rows, fewest_warps, tiles);
  args.row_threads = static_cast<uint32_t>(DivideUp(tiles, DivideUp(tiles, warps)) * 32);
  args.threads = std::max(args.threads, args.row_threads);
  args.held_rows = std::min(rows, args.threads / args.row_threads);
}

template <template <abi::DataType> class Kernel>
size_t KernelForType(abi::DataType type) {
  using enum abi::DataType;
  if (type == kFloat32) return kIndexOf<Kernel<kFloat32>>;
  return type == kFloat16 ? kIndexOf<Kernel<kFloat16>> : kIndexOf<Kernel<kBfloat16>>;
}

template <abi::DataType kType>
using PlainMultimemNorm = MultimemNorm<kType>;

size_t MultimemNormFor(const NormArguments& args) {
  using enum abi::DataType;
  if (args.arithmetic.type == kBfloat16 && args.form() == NormForm::kAny)
    return kIndexOf<MultimemNorm<kBfloat16, NormForm::kAny>>;
  return KernelForType<PlainMultimemNorm>(args.arithmetic.type);
}

}  // namespace

Launch PlanNorm(const Planner& planner, const NormRequest& request) {
  abi::Call call{.operation = Operation::kAllReduceRmsNorm,
                 .type = request.type,
                 .algorithm = request.algorithm,
                 .count = uint64_t{request.rows} * request.columns,
                 .blocks = request.blocks,
                 .row_length = request.columns};
  const bool on_windows = request.input.in_window();
  const bool overwrites = request.input.address == request.normed;
  if (on_windows) call.input = request.input.place;
  call.in_place = on_windows && overwrites;
  if (call.count == 0) {
    call.blocks = 1;
    return PlanBarrier(planner, call);
  }
  const Request sum{.input = request.input,
                    .output = {request.normed},
                    .count = call.count,
                    .type = request.type,
                    .reduction = abi::Reduction::kSum,
                    .exporter = request.exporter};
  // The inbox pays only while each block has one segment, or where reads are slow.
  const uint64_t segments = request.rows * DivideUp(request.row_bytes(), kSegmentBytes);
  const bool few =
      segments <= (request.blocks != 0 ? request.blocks : planner.shape().preferred_blocks);
  Multicast multicast = planner.MulticastFor(sum);
  if (multicast != Multicast::kNone && request.input.multicast != 0 &&
      (BitsOf(request.input.OnAll()) | request.row_bytes()) % 16 == 0) {
    multicast = Multicast::kDirect;
  }
  planner.Choose({call.operation, sum.bytes(), on_windows, multicast, call.in_place,
                  few || planner.shape().topology == Topology::kPcie},
                 true, call);
  const bool multimem = IsMultimem(call.algorithm);
  if (few) call.blocks = std::max(call.blocks, static_cast<uint32_t>(segments));

  Launch launch(0, 0, 0, kWith<NormArguments>, planner.common());
  auto& args = std::get<NormArguments>(launch.arguments);
  Describe(sum, args);
  args.residual = request.residual;
  args.weight = request.weight;
  args.new_residual = request.new_residual;
  args.output_scale = request.scale;
  args.scales = request.scales;
  args.wide_weight = request.wide_weight;
  args.weight_offset = request.weight_offset != 0 ? request.weight_offset : -0.0F;
  args.output_type = request.normed_type;
  args.epsilon = request.epsilon;
  args.per_column = 1 / static_cast<float>(request.columns);
  args.rows = request.rows;
  args.row_bytes = request.row_bytes();
  args.alignment = AlignmentOf(args.alignment | args.row_bytes | BitsOf(args.residual) |
                               BitsOf(args.weight) | BitsOf(args.new_residual));
  SetAlgorithms(planner.shape(), call, multimem ? multicast == Multicast::kDirect : on_windows,
                overwrites, args);
  if (!overwrites || args.direct != Algorithm::kOneShot) Share(planner, sum, args.bytes, 0, args);

  call.blocks = SettleBlocks(call.blocks, [&](uint32_t blocks) {
    uint32_t limit = 2 * kSweptBytes;
    for (const Algorithm algorithm : {args.direct, args.indirect}) {
      if (algorithm == args.indirect ? algorithm != Algorithm::kAuto : IsSliced(algorithm))
        limit = std::min(limit, ScratchLimit(planner.shape(), args.layout, blocks, algorithm, 1));
    }
    const bool in_tiles =
        args.direct == Algorithm::kPushTwoShot || args.indirect == Algorithm::kPushTwoShot;
    return CutRows(blocks, limit,
                   kTileBytes * (in_tiles ? std::bit_floor<uint32_t>(std::min(args.size, 16)) : 1),
                   args);
  });
  args.slot_bytes = static_cast<uint32_t>(RoundUp(DivideUp(args.chunk_bytes, args.size), 16));
  args.one_chunk =
      args.spread || (args.segments == 1 && uint64_t{call.blocks} * args.chunk_bytes >= args.bytes);
  const Choice choice =
      multimem ? Choice{MultimemNormFor(args), kMaxThreads} : ChooseKernel(Catalog(), args);
  PlaceThreads(choice.most_threads, args);
  Sign(call, args);

  launch.kernel = choice.kernel;
  launch.blocks = call.blocks;
  launch.threads = args.threads;
  if (args.spread && args.segments > 1 && args.segments <= kMaxClusterBlocks)
    launch.cluster = args.segments;
  if (multimem) {
    const std::byte* input = multicast == Multicast::kDirect ? request.input.OnAll() : nullptr;
    launch.arguments = MulticastNormArguments{args, planner.multicast_scratch(), input, nullptr};
  }
  return launch;
}

// Ranks differ in their tokens, so the grid cannot depend on those.
Launch PlanRouted(const Planner& planner, const RoutedRequest& request) {
  const bool combines = request.operation == Operation::kMoeCombine;
  const Operand& shared = combines ? request.input : request.output;
  abi::Call call{.operation = request.operation,
                 .type = request.type,
                 .count = request.columns,
                 .blocks = request.blocks != 0 ? request.blocks : planner.shape().preferred_blocks,
                 .capacity = request.capacity,
                 .experts = request.experts};
  if (shared.in_window()) (combines ? call.input : call.output) = shared.place;
  size_t kernel = kIndexOf<CountedAllToAll>;
  if (request.operation != Operation::kAllToAllCounted)
    kernel = combines ? KernelForType<MoeCombine>(request.type) : kIndexOf<MoeDispatch>;

  Launch launch(kernel, call.blocks, kMaxThreads, kWith<RoutedArguments>, planner.common());
  auto& args = std::get<RoutedArguments>(launch.arguments);
  Sign(call, args);
  if (combines) args.access = Access::kWindows;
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
  args.chunk_bytes = args.slot_bytes =
      args.on_windows
          ? kSweptBytes / 2
          : ScratchLimit(planner.shape(), args.layout, call.blocks, Algorithm::kOneShot, args.size);
  args.windows.at[args.rank] = shared.address;
  uint64_t bits = args.bytes | BitsOf(args.input) | BitsOf(args.output);
  for (int rank = 0; args.on_windows && rank < args.size; ++rank)
    bits |= BitsOf(args.windows.at[rank] = shared.On(rank));
  args.alignment = AlignmentOf(bits);
  return launch;
}

}  // namespace symm::kernels

// The C entry points for collectives. Everything that one rank can check alone is checked here,
// before any launch.

#include "client/src/api/boundary.h"
#include "platform/text.h"

namespace symm::client {
namespace {

using kernels::AllReduceRequest;
using kernels::Operand;

template <typename Enum>
constexpr bool Same(Enum internal, int external) {
  return static_cast<int>(internal) == external;
}
static_assert(Same(abi::DataType::kFloat32, SYMM_FLOAT32) &&
              Same(abi::DataType::kFloat16, SYMM_FLOAT16) &&
              Same(abi::DataType::kBfloat16, SYMM_BFLOAT16) &&
              Same(abi::Reduction::kSum, SYMM_SUM) &&
              Same(abi::Algorithm::kPush, SYMM_ALGORITHM_PUSH) &&
              Same(abi::Algorithm::kOneShot, SYMM_ALGORITHM_ONE_SHOT) &&
              Same(abi::Algorithm::kTwoShot, SYMM_ALGORITHM_TWO_SHOT) &&
              Same(abi::Algorithm::kPushTwoShot, SYMM_ALGORITHM_PUSH_TWO_SHOT));

uint64_t BytesOf(const AllReduceRequest& request) {
  return request.count * kernels::ElementBytes(request.type);
}

// All but the operands.
absl::StatusOr<AllReduceRequest> ReadRequest(const Member& member, uint64_t count,
                                             symm_dtype_t dtype, symm_reduction_t reduction,
                                             const symm_call_options_t* user) {
  SYMM_ASSIGN_OR_RETURN(const symm_call_options_t options, ReadOptions(user, 16));
  if (dtype < SYMM_FLOAT32 || dtype > SYMM_BFLOAT16) {
    return Invalid(
        "dtype %d is not known: use SYMM_FLOAT32, SYMM_FLOAT16 or SYMM_BFLOAT16 (1 to 3)", dtype);
  }
  if (reduction != SYMM_SUM)
    return Invalid("reduction %d is not known: use SYMM_SUM (1)", reduction);
  if (options.algorithm < 0 || options.algorithm > SYMM_ALGORITHM_PUSH_TWO_SHOT) {
    return Invalid("algorithm %d is not known: use a SYMM_ALGORITHM_ constant (0 to %d)",
                   options.algorithm, static_cast<int>(SYMM_ALGORITHM_PUSH_TWO_SHOT));
  }
  if (options.blocks > member.shape().max_blocks) {
    return Invalid("blocks %d is out of range: this group allows 1 to %d, or 0 to choose",
                   options.blocks, member.shape().max_blocks);
  }
  const auto type = static_cast<abi::DataType>(dtype);
  if (const uint64_t most = abi::kMaxBytes / kernels::ElementBytes(type); count > most) {
    return Invalid("count %d is out of range: use 0 to %d", count, most);
  }
  return AllReduceRequest{.input = {},
                          .output = {},
                          .count = count,
                          .type = type,
                          .reduction = static_cast<abi::Reduction>(reduction),
                          .algorithm = static_cast<abi::Algorithm>(options.algorithm),
                          .blocks = options.blocks};
}

absl::StatusOr<Operand> InMemory(const char* role, const void* pointer, const Member& member,
                                 const AllReduceRequest& request, symm_stream_t stream) {
  if (request.count == 0) return Operand();
  SYMM_RETURN_IF_ERROR(CheckNotNull(pointer, role));
  const uint64_t element = kernels::ElementBytes(request.type);
  if (reinterpret_cast<uintptr_t>(pointer) % element != 0) {
    return Invalid("%s %p is misaligned: it must be a multiple of %d", role, pointer, element);
  }
  const Device& device = *member.seat().device;
  if (!device.executor->CanReach(pointer, BytesOf(request), stream)) {
    return Invalid("%s %p is not %d bytes of memory that %s can reach", role, pointer,
                   BytesOf(request), device.Label());
  }
  return Operand{.address = static_cast<std::byte*>(const_cast<void*>(pointer))};
}

absl::StatusOr<Operand> InWindow(const char* role, const WindowView& window, uint64_t offset,
                                 const AllReduceRequest& request) {
  const uint64_t element = kernels::ElementBytes(request.type);
  if (offset % element != 0) {
    return Invalid("%s offset %d is misaligned: it must be a multiple of %d", role, offset,
                   element);
  }
  const uint64_t size = window.buffer->bytes;
  if (offset > size || BytesOf(request) > size - offset) {
    return Invalid("%s of %d bytes at offset %d does not fit window %s, which has bytes 0 to %d",
                   role, BytesOf(request), offset, Quote(window.name), size);
  }
  return Operand{.address = reinterpret_cast<std::byte*>(window.buffer->address() + offset),
                 .peers = window.peers,
                 .place = {static_cast<uint32_t>(window.number), offset}};
}

absl::Status LaunchAllReduce(Member& member, const AllReduceRequest& request,
                             symm_stream_t stream) {
  const auto input = reinterpret_cast<uintptr_t>(request.input.address);
  const auto output = reinterpret_cast<uintptr_t>(request.output.address);
  const uint64_t distance = std::max(input, output) - std::min(input, output);
  if (distance != 0 && distance < BytesOf(request)) {
    return Invalid(
        "input and output overlap, %d bytes apart: make them equal, or at least %d apart", distance,
        BytesOf(request));
  }
  return member.Submit(
      [&](Queue& queue) { return queue.Launch(member.planner().AllReduce(request), stream); });
}

}  // namespace

extern "C" {

SYMM_API symm_result_t symm_barrier(symm_group_t* group, symm_stream_t stream) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto member, AllHandles().groups.Find(group));
    return member->Submit(
        [&](Queue& queue) { return queue.Launch(member->planner().Barrier(), stream); });
  });
}

SYMM_API symm_result_t symm_all_reduce(symm_group_t* group, const void* input, void* output,
                                       uint64_t count, symm_dtype_t dtype,
                                       symm_reduction_t reduction,
                                       const symm_call_options_t* options, symm_stream_t stream) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto member, AllHandles().groups.Find(group));
    SYMM_ASSIGN_OR_RETURN(auto request, ReadRequest(*member, count, dtype, reduction, options));
    SYMM_ASSIGN_OR_RETURN(request.input, InMemory("input", input, *member, request, stream));
    request.output = request.input;
    if (output != input) {
      SYMM_ASSIGN_OR_RETURN(request.output, InMemory("output", output, *member, request, stream));
    }
    return LaunchAllReduce(*member, request, stream);
  });
}

SYMM_API symm_result_t symm_all_reduce_window(symm_window_t* input, uint64_t input_offset,
                                              symm_window_t* output, uint64_t output_offset,
                                              uint64_t count, symm_dtype_t dtype,
                                              symm_reduction_t reduction,
                                              const symm_call_options_t* options,
                                              symm_stream_t stream) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto from, AllHandles().windows.Find(input));
    SYMM_ASSIGN_OR_RETURN(const auto to, AllHandles().windows.Find(output));
    if (from->member != to->member) {
      return Invalid("windows %s and %s must belong to the same rank of the same group",
                     Quote(from->view.name), Quote(to->view.name));
    }
    Member& member = *from->member;
    SYMM_ASSIGN_OR_RETURN(auto request, ReadRequest(member, count, dtype, reduction, options));
    SYMM_ASSIGN_OR_RETURN(request.input, InWindow("input", from->view, input_offset, request));
    SYMM_ASSIGN_OR_RETURN(request.output, InWindow("output", to->view, output_offset, request));
    return LaunchAllReduce(member, request, stream);
  });
}

}  // extern "C"
}  // namespace symm::client

// The C entry points for collectives.

#include "client/src/calls/checks.h"
#include "client/src/calls/request.h"
#include "kernels/planning/plans.h"
#include "proto/abi/names.h"

namespace symm::client {
namespace {

using abi::Operation;

symm_result_t InGroup(symm_group_t* group, const CollectiveCall& given,
                      const char* name = __builtin_FUNCTION()) {
  return With(group, [&](Member& member) { return LaunchCollective(member, given); }, name);
}

}  // namespace

extern "C" {

SYMM_API const char* symm_algorithm_name(symm_algorithm_t algorithm) {
  const bool known = algorithm >= 0 && algorithm < std::ssize(abi::kAlgorithmNames);
  return known ? abi::kAlgorithmNames[algorithm] : nullptr;
}

SYMM_API symm_result_t symm_barrier(symm_group_t* group, symm_stream_t stream) {
  return With(group, [&](Member& member) {
    return member.Submit(
        [&](Queue& queue) { return queue.Launch(kernels::PlanBarrier(member.planner()), stream); },
        Operation::kBarrier);
  });
}

SYMM_API symm_result_t symm_share_weight(symm_group_t* group, const void* weight,
                                         symm_dtype_t dtype, int32_t on_device,
                                         symm_stream_t stream) {
  return With(group, [&](Member& member) {
    SYMM_ASSIGN_OR_RETURN(const abi::DataType type, CheckType(dtype));
    SYMM_RETURN_IF_ERROR(CheckNotNull(weight, "the weight"));
    uint64_t bits = 0;
    if (on_device != 0) {
      SYMM_RETURN_IF_ERROR(CheckMemory("weight", weight, ElementBytes(type), 1, member, stream));
    } else {
      std::memcpy(&bits, weight, ElementBytes(type));
    }
    const auto steps =
        kernels::PlanWeights(member.planner(), type, on_device != 0 ? weight : nullptr, bits);
    SYMM_RETURN_IF_ERROR(
        member.Submit([&](Queue& queue) { return queue.Run(steps, Order::kInGroup, stream); },
                      Operation::kAllGather));
    member.SetWeightsType(type);
    return absl::OkStatus();
  });
}

SYMM_API symm_result_t symm_all_reduce(symm_group_t* group, const void* input, void* output,
                                       uint64_t count, symm_dtype_t dtype,
                                       symm_reduction_t reduction,
                                       const symm_call_options_t* options, symm_stream_t stream) {
  return InGroup(group, {Operation::kAllReduce, symm_in_memory(input), symm_in_memory(output),
                         count, dtype, options, stream, reduction});
}

SYMM_API symm_result_t symm_all_reduce_window(symm_window_t* input, uint64_t input_offset,
                                              symm_window_t* output, uint64_t output_offset,
                                              uint64_t count, symm_dtype_t dtype,
                                              symm_reduction_t reduction,
                                              const symm_call_options_t* options,
                                              symm_stream_t stream) {
  return With(input, [&](const WindowObject& window) {
    SYMM_RETURN_IF_ERROR(CheckNotNull(output, "the output's window"));
    const symm_operand_t from = symm_in_window(input, input_offset);
    const symm_operand_t to = symm_in_window(output, output_offset);
    return LaunchCollective(
        *window.member, {Operation::kAllReduce, from, to, count, dtype, options, stream, reduction},
        &window);
  });
}

SYMM_API symm_result_t symm_all_reduce_operands(symm_group_t* group, symm_operand_t input,
                                                symm_operand_t output, uint64_t count,
                                                symm_dtype_t dtype, symm_reduction_t reduction,
                                                const symm_call_options_t* options,
                                                symm_stream_t stream) {
  return InGroup(group,
                 {Operation::kAllReduce, input, output, count, dtype, options, stream, reduction});
}

SYMM_API symm_result_t symm_reduce(symm_group_t* group, symm_operand_t input, symm_operand_t output,
                                   uint64_t count, symm_dtype_t dtype, symm_reduction_t reduction,
                                   int32_t root, const symm_call_options_t* options,
                                   symm_stream_t stream) {
  return InGroup(
      group, {Operation::kReduce, input, output, count, dtype, options, stream, reduction, root});
}

SYMM_API symm_result_t symm_broadcast(symm_group_t* group, symm_operand_t input,
                                      symm_operand_t output, uint64_t count, symm_dtype_t dtype,
                                      int32_t root, const symm_call_options_t* options,
                                      symm_stream_t stream) {
  return InGroup(group, {Operation::kBroadcast, input, output, count, dtype, options, stream,
                         /*reduction=*/0, root});
}

SYMM_API symm_result_t symm_all_gather(symm_group_t* group, symm_operand_t input,
                                       symm_operand_t output, uint64_t count, symm_dtype_t dtype,
                                       const symm_call_options_t* options, symm_stream_t stream) {
  return InGroup(group, {Operation::kAllGather, input, output, count, dtype, options, stream});
}

SYMM_API symm_result_t symm_gather(symm_group_t* group, symm_operand_t input, symm_operand_t output,
                                   uint64_t count, symm_dtype_t dtype, int32_t root,
                                   const symm_call_options_t* options, symm_stream_t stream) {
  return InGroup(group, {Operation::kGather, input, output, count, dtype, options, stream,
                         /*reduction=*/0, root});
}

SYMM_API symm_result_t symm_reduce_scatter(symm_group_t* group, symm_operand_t input,
                                           symm_operand_t output, uint64_t count,
                                           symm_dtype_t dtype, symm_reduction_t reduction,
                                           const symm_call_options_t* options,
                                           symm_stream_t stream) {
  return InGroup(
      group, {Operation::kReduceScatter, input, output, count, dtype, options, stream, reduction});
}

SYMM_API symm_result_t symm_reduce_scatter_last_dim(symm_group_t* group, symm_operand_t input,
                                                    symm_operand_t output, uint64_t rows,
                                                    uint64_t columns, symm_dtype_t dtype,
                                                    symm_reduction_t reduction,
                                                    const symm_call_options_t* options,
                                                    symm_stream_t stream) {
  return InGroup(group, {.operation = Operation::kReduceScatter,
                         .input = input,
                         .output = output,
                         .dtype = dtype,
                         .options = options,
                         .stream = stream,
                         .reduction = reduction,
                         .matrix = MatrixShape{rows, columns}});
}

SYMM_API symm_result_t symm_scatter(symm_group_t* group, symm_operand_t input,
                                    symm_operand_t output, uint64_t count, symm_dtype_t dtype,
                                    int32_t root, const symm_call_options_t* options,
                                    symm_stream_t stream) {
  return InGroup(group, {Operation::kScatter, input, output, count, dtype, options, stream,
                         /*reduction=*/0, root});
}

SYMM_API symm_result_t symm_all_to_all(symm_group_t* group, symm_operand_t input,
                                       symm_operand_t output, uint64_t count, symm_dtype_t dtype,
                                       const symm_call_options_t* options, symm_stream_t stream) {
  return InGroup(group, {Operation::kAllToAll, input, output, count, dtype, options, stream});
}

SYMM_API symm_result_t symm_all_gather_v(symm_group_t* group, symm_operand_t input,
                                         symm_operand_t output, const uint64_t* counts,
                                         const uint64_t* offsets, symm_dtype_t dtype,
                                         const symm_call_options_t* options, symm_stream_t stream) {
  return InGroup(group, {.operation = Operation::kAllGatherV,
                         .input = input,
                         .output = output,
                         .dtype = dtype,
                         .options = options,
                         .stream = stream,
                         .receives = {counts, offsets}});
}

SYMM_API symm_result_t symm_reduce_scatter_v(symm_group_t* group, symm_operand_t input,
                                             symm_operand_t output, const uint64_t* counts,
                                             const uint64_t* offsets, symm_dtype_t dtype,
                                             symm_reduction_t reduction,
                                             const symm_call_options_t* options,
                                             symm_stream_t stream) {
  return InGroup(group, {.operation = Operation::kReduceScatterV,
                         .input = input,
                         .output = output,
                         .dtype = dtype,
                         .options = options,
                         .stream = stream,
                         .reduction = reduction,
                         .sends = {counts, offsets}});
}

SYMM_API symm_result_t symm_all_to_all_v(symm_group_t* group, symm_operand_t input,
                                         symm_operand_t output, const uint64_t* send_counts,
                                         const uint64_t* send_offsets,
                                         const uint64_t* receive_counts,
                                         const uint64_t* receive_offsets, symm_dtype_t dtype,
                                         const symm_call_options_t* options, symm_stream_t stream) {
  return InGroup(group, {.operation = Operation::kAllToAllV,
                         .input = input,
                         .output = output,
                         .dtype = dtype,
                         .options = options,
                         .stream = stream,
                         .sends = {send_counts, send_offsets},
                         .receives = {receive_counts, receive_offsets}});
}

}  // extern "C"
}  // namespace symm::client

// The C entry points of <symm/pipeline.h>.

#include "client/src/calls/checks.h"
#include "client/src/calls/pipeline.h"

namespace symm::client {
namespace {

using abi::Operation;

constexpr size_t kFirstCallSize = 104;

absl::StatusOr<PipelineLayout> LayoutOf(const Member& member, const symm_pipelined_call_t& call) {
  const int ranks = member.size();
  SYMM_ASSIGN_OR_RETURN(const abi::DataType type, CheckType(call.dtype));
  SYMM_ASSIGN_OR_RETURN(const uint64_t shard,
                        CheckMatrix("rows", call.rows, call.columns, type, ranks));
  return PipelineLayout{ranks, call.rows, shard};
}

uint64_t WorkspaceOf(Operation operation, const PipelineLayout& layout) {
  return operation == Operation::kAllGather ? layout.AllGatherBytes() : layout.ReduceScatterBytes();
}

absl::Status CheckAndRun(Pipeline& pipeline, Operation operation, symm_pipelined_call_t given,
                         symm_stream_t stream, symm_result_t& refusal) {
  const Member& member = pipeline.member();
  const bool gathers = operation == Operation::kAllGather;
  SYMM_RETURN_IF_ERROR(CheckFlags(given.flags, SYMM_PIPELINE_ONE_LANE));
  if (given.function == nullptr) return Invalid("the function is NULL");
  if (!gathers && (given.input.window != nullptr || given.input.at != 0 || given.scales != nullptr))
    return Invalid("a reduce-scatter's stages make its input: leave `input` and `scales` zero");
  if (!gathers && given.reduction == SYMM_SCALED_SUM)
    return Invalid("a pipeline has no scaled sum");
  if (given.workspace.window == nullptr || given.workspace.at % 16 != 0)
    return Invalid("the workspace must be in a window, at a multiple of 16");
  SYMM_ASSIGN_OR_RETURN(const PipelineLayout layout, LayoutOf(member, given));

  kernels::Request request{.operation = operation, .count = given.rows * given.columns};
  const symm_call_options_t options{sizeof(options), given.algorithm};
  SYMM_RETURN_IF_ERROR(ReadChoices(member,
                                   {.operation = operation,
                                    .dtype = given.dtype,
                                    .options = &options,
                                    .reduction = given.reduction},
                                   request));
  const uint64_t room = WorkspaceOf(operation, layout);
  SYMM_ASSIGN_OR_RETURN(
      const HeldOperand workspace,
      HoldOperand("workspace", member, given.workspace, room, request.type, stream));
  const uint64_t read = gathers ? layout.shard : 0;
  SYMM_ASSIGN_OR_RETURN(const HeldOperand input,
                        HoldOperand("input", member, given.input, read, request.type, stream));
  const uint64_t written = !gathers                  ? layout.shard
                           : given.output != nullptr ? layout.shard * layout.ranks
                                                     : 0;
  SYMM_RETURN_IF_ERROR(CheckRegions(
      {{"workspace", workspace.address, room, true, 0},
       {"input", input.address, read, false, 0},
       {"scales", given.scales, given.scales != nullptr ? given.rows * sizeof(float) : 0, false, 4},
       {"output", given.output, written, true, ElementBytes(request.type)}},
      member, stream));
  request.input = input;
  request.output.address = static_cast<std::byte*>(given.output);
  return pipeline.Run({given, request, layout, workspace, stream}, refusal);
}

symm_result_t Pipelined(symm_pipeline_t* handle, Operation operation,
                        const symm_pipelined_call_t* call, symm_stream_t stream,
                        const char* name = __builtin_FUNCTION()) {
  symm_result_t refusal = SYMM_OK;
  const auto run = [&](Pipeline& pipeline) {
    SYMM_ASSIGN_OR_RETURN(const symm_pipelined_call_t given, ReadCall(call, kFirstCallSize));
    return CheckAndRun(pipeline, operation, given, stream, refusal);
  };
  const symm_result_t result = With(handle, run, name);
  return refusal != SYMM_OK ? refusal : result;
}

absl::Status Measure(const Member& member, Operation operation, const symm_pipelined_call_t* call,
                     uint64_t* bytes) {
  SYMM_ASSIGN_OR_RETURN(const symm_pipelined_call_t given, ReadCall(call, kFirstCallSize));
  SYMM_ASSIGN_OR_RETURN(const PipelineLayout layout, LayoutOf(member, given));
  return Give(bytes, [&] { return WorkspaceOf(operation, layout); });
}

}  // namespace

extern "C" {

SYMM_API symm_result_t symm_pipeline_create(symm_group_t* group, symm_pipeline_t** pipeline) {
  return Enter([&] {
    SYMM_ASSIGN_OR_RETURN(const auto member, Find(group));
    return Produce(pipeline, [&] { return Pipeline::Open(member); });
  });
}

SYMM_API symm_result_t symm_pipeline_destroy(symm_pipeline_t* pipeline) {
  return Enter([&] { return Forget(pipeline); });
}

SYMM_API symm_result_t symm_pipelined_all_gather(symm_pipeline_t* pipeline,
                                                 const symm_pipelined_call_t* call,
                                                 symm_stream_t stream) {
  return Pipelined(pipeline, Operation::kAllGather, call, stream);
}

SYMM_API symm_result_t symm_pipelined_reduce_scatter(symm_pipeline_t* pipeline,
                                                     const symm_pipelined_call_t* call,
                                                     symm_stream_t stream) {
  return Pipelined(pipeline, Operation::kReduceScatter, call, stream);
}

SYMM_API symm_result_t symm_pipelined_all_gather_workspace(symm_group_t* group,
                                                           const symm_pipelined_call_t* call,
                                                           uint64_t* bytes) {
  return With(group, [&](const Member& member) {
    return Measure(member, Operation::kAllGather, call, bytes);
  });
}

SYMM_API symm_result_t symm_pipelined_reduce_scatter_workspace(symm_group_t* group,
                                                               const symm_pipelined_call_t* call,
                                                               uint64_t* bytes) {
  return With(group, [&](const Member& member) {
    return Measure(member, Operation::kReduceScatter, call, bytes);
  });
}

}  // extern "C"
}  // namespace symm::client

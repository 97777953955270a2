#include "client/nccl/launch/call.h"

#include <algorithm>
#include <vector>

namespace symm::nccl {
namespace {

struct Operands {
  symm_operand_t input;
  symm_operand_t output;
};

// NCCL has symmetric kernels for these calls alone, so only in these do its programs keep the same
// offsets on every rank.
bool IsSymmetric(const NcclCall& call) {
  if (!call.config.symmetric) return false;
  if (call.kind == Kind::kAllGather) return true;
  constexpr symm_dtype_t kTypes[] = {SYMM_FLOAT32, SYMM_FLOAT16, SYMM_BFLOAT16, SYMM_FLOAT8_E4M3,
                                     SYMM_FLOAT8_E5M2};
  return (call.kind == Kind::kAllReduce || call.kind == Kind::kReduceScatter) &&
         (call.reduction == SYMM_SUM || call.reduction == SYMM_AVERAGE) &&
         std::ranges::count(kTypes, call.type) != 0;
}

// Every rank must come to the same choice. NCCL's rule ensures that only when both buffers are in
// symmetric windows.
Operands OperandsOf(const NcclCall& call) {
  const Operands plain{symm_in_memory(call.input), symm_in_memory(call.output)};
  if (!IsSymmetric(call)) return plain;
  const bool splits = call.kind == Kind::kReduceScatter;
  const bool joins = call.kind == Kind::kAllGather;
  const Communicator& communicator = *call.communicator;
  const size_t whole = call.bytes * communicator.info().size;
  const auto input = communicator.InWindow(call.input, splits ? whole : call.bytes);
  if (!input.has_value()) return plain;
  const auto output = communicator.InWindow(call.output, joins ? whole : call.bytes);
  return output.has_value() ? Operands{*input, *output} : plain;
}

// Just before the launch, as NCCL does where the driver cannot record it when the kernel starts.
void RecordLaunchEvent(const NcclCall& call, symm_stream_t stream) {
  const PrimaryContext& primary = call.communicator->context().primary();
  const ScopedContext scope(primary.cuda, primary.context);
  const absl::Status status =
      SYMM_CU(primary.cuda, cuEventRecord, static_cast<CUevent>(call.config.launch_event),
              static_cast<CUstream>(stream));
  if (!status.ok()) Throw(kNcclCudaError, "launchCompletionEvent: %s", status.message());
}

symm_result_t LaunchCollective(const NcclCall& call, symm_stream_t stream) {
  symm_group_t* group = call.communicator->group();
  if (call.config.launch_event != nullptr) RecordLaunchEvent(call, stream);
  if (const std::optional<Weight>& weight = call.weight) {
    const bool on_device = weight->on_device != nullptr;
    ThrowIfFailed(symm_share_weight(group, on_device ? weight->on_device : &weight->bits, call.type,
                                    on_device ? 1 : 0, stream));
  }
  auto [in, out] = OperandsOf(call);
  symm_call_options_t options{
      sizeof(options), SYMM_ALGORITHM_AUTO,
      std::min(call.config.max_blocks, call.communicator->info().max_blocks), 0};
  // NCCL promises no result for an all-to-all in place, but accepts it, and its benchmarks make
  // some.
  if (call.kind == Kind::kAllToAll && call.input == call.output)
    options.flags = SYMM_CALL_MAY_COPY_INPUT;
  switch (call.kind) {
    case Kind::kAllReduce:
      return symm_all_reduce_operands(group, in, out, call.count, call.type, call.reduction,
                                      &options, stream);
    case Kind::kReduceScatter:
      return symm_reduce_scatter(group, in, out, call.count, call.type, call.reduction, &options,
                                 stream);
    case Kind::kReduce:
      return symm_reduce(group, in, out, call.count, call.type, call.reduction, call.peer_or_root,
                         &options, stream);
    case Kind::kAllGather:
      return symm_all_gather(group, in, out, call.count, call.type, &options, stream);
    case Kind::kAllToAll:
      return symm_all_to_all(group, in, out, call.count, call.type, &options, stream);
    case Kind::kBroadcast:
      return symm_broadcast(group, in, out, call.count, call.type, call.peer_or_root, &options,
                            stream);
    case Kind::kGather:
      return symm_gather(group, in, out, call.count, call.type, call.peer_or_root, &options,
                         stream);
    default:
      return symm_scatter(group, in, out, call.count, call.type, call.peer_or_root, &options,
                          stream);
  }
}

}  // namespace

void Launch(std::span<const NcclCall> calls, symm_stream_t stream) {
  if (!calls[0].transfers()) return ThrowIfFailed(LaunchCollective(calls[0], stream));
  std::vector<symm_transfer_t> transfers;
  transfers.reserve(calls.size());
  for (const NcclCall& call : calls) {
    const bool sends = call.kind == Kind::kSend;
    void* data = sends ? const_cast<void*>(call.input) : call.output;
    transfers.push_back(
        {sends ? SYMM_SEND : SYMM_RECEIVE, call.peer_or_root, data, call.count, call.type});
  }
  ThrowIfFailed(symm_send_receive(calls[0].communicator->group(), transfers.data(),
                                  transfers.size(), stream));
}

}  // namespace symm::nccl

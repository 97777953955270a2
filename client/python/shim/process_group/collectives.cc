// The process group's collectives on whole tensors. They pass addresses, never windows: whether a
// tensor is symmetric is each rank's own business.

#include <numeric>

#include "client/python/shim/failure/pending_work.h"
#include "client/python/shim/process_group/backend.h"

namespace symm::shim {
namespace {

using c10d::OpType;

// Gathers every rank's entries and adds them up, as gloo does. It waits for their number.
void AllReduceSparse(FailureDomain& domain, const Group& group, symm_stream_t stream,
                     const Reducer& reducer, const at::Tensor& tensor) {
  const auto await = [&] {
    if (tensor.is_cuda()) AwaitWithinCall(domain, tensor.device());
  };
  const at::Tensor own = tensor.coalesce();
  at::Tensor entries = at::full({group.size()}, own._nnz(), own._indices().options());
  AllGather(group, entries[group.rank()].data_ptr(), entries.data_ptr(), 1, DataType::kInt64,
            stream);
  await();
  entries = entries.cpu();
  const auto gathered = [&](const at::Tensor& rows) {
    at::DimVector sizes(rows.sizes());
    sizes[0] = entries.sum().item<int64_t>();
    const at::Tensor from = Packed(rows, rows.scalar_type());
    at::Tensor to = rows.new_empty(sizes);
    std::vector<uint64_t> bytes(entries.data_ptr<int64_t>(),
                                entries.data_ptr<int64_t>() + group.size());
    for (uint64_t& each : bytes) each *= to.nbytes() / std::max<int64_t>(sizes[0], 1);
    AllGatherV(group, from.data_ptr(), to.data_ptr(), {bytes}, DataType::kUint8, stream);
    return to;
  };
  const at::Tensor indices = gathered(own._indices().t()).t();
  at::Tensor values = gathered(reducer.Input(own._values(), /*may_change=*/false));
  if (reducer->reduction == Reduction::kAverage) values.div_(group.size());
  // Indices from a failed call must not be used.
  await();
  tensor.copy_(at::sparse_coo_tensor(indices, values, tensor.sizes(), tensor.options()).coalesce());
}

void AllReduceInPlace(Strategy& strategy, const Group& group, symm_stream_t stream,
                      const Reducer& reducer, const at::Tensor& tensor, const CallOptions& how) {
  const at::Tensor packed = reducer.Input(tensor, /*may_change=*/true);
  strategy.AllReduce(group, stream, *reducer, packed, how);
  Unpack(tensor, packed);
}

// Each of `wholes` has a part the size of its entry in `parts` for each rank.
void CheckParts(const char* whole_role, const Tensors& wholes, const Tensors& parts, int ranks) {
  TORCH_CHECK_VALUE(wholes.size() == parts.size() && !parts.empty(),
                    "symm: pass as many outputs as inputs, and at least one");
  for (size_t i = 0; i < parts.size(); ++i) {
    CheckLike(whole_role, wholes[i], parts[i]);
    CheckLike("a tensor", parts[i], parts[i]);
    TORCH_CHECK_VALUE(parts[i].device() == parts[0].device(),
                      "symm: put all tensors on one device");
    TORCH_CHECK_VALUE(wholes[i].numel() == parts[i].numel() * ranks, "symm: ", whole_role, " has ",
                      wholes[i].numel(), " elements: it must have ", parts[i].numel(),
                      " for each of the ", ranks, " ranks");
  }
}

// The input itself, unless it overlaps the output other than at `allowed` bytes from its start.
at::Tensor Apart(const at::Tensor& input, const at::Tensor& output,
                 std::optional<int64_t> allowed) {
  const int64_t distance =
      reinterpret_cast<intptr_t>(input.data_ptr()) - reinterpret_cast<intptr_t>(output.data_ptr());
  const bool overlaps =
      std::cmp_less(distance, output.nbytes()) && std::cmp_less(-distance, input.nbytes());
  return overlaps && distance != allowed ? input.clone() : input;
}

std::vector<uint64_t> CountsOf(const char* role, const at::Tensor& tensor,
                               const std::vector<int64_t>& splits, const Elements& elements,
                               int ranks) {
  TORCH_CHECK_VALUE(tensor.dim() > 0, "symm: ", role, " needs a first dimension to split");
  const int64_t rows = tensor.size(0);
  if (splits.empty()) {
    TORCH_CHECK_VALUE(rows % ranks == 0, "symm: the first dimension of ", role, ", ", rows,
                      ", must divide among ", ranks, " ranks, unless you pass split sizes");
    return std::vector<uint64_t>(ranks, elements.Count(tensor) / ranks);
  }
  TORCH_CHECK_VALUE(std::cmp_equal(splits.size(), ranks) && std::ranges::min(splits) >= 0 &&
                        std::ranges::max(splits) <= rows &&
                        std::accumulate(splits.begin(), splits.end(), int64_t{0}) == rows,
                    "symm: the split sizes of ", role, ", ", c10::IntArrayRef(splits), ", must be ",
                    ranks, " numbers from 0 that add up to its first dimension, ", rows);
  std::vector<uint64_t> counts(splits.begin(), splits.end());
  for (uint64_t& count : counts) count *= elements.Count(tensor) / std::max<int64_t>(rows, 1);
  return counts;
}

}  // namespace

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  CheckRank("the root", options.rootRank);
  const int root = static_cast<int>(options.rootRank);
  return Run(OpType::BROADCAST, tensors, {}, options,
             [tensor = Only(tensors), root, sends = root == rank_](const Group& group,
                                                                   symm_stream_t stream) {
               const Elements elements = AsBytes(tensor.scalar_type());
               const at::Tensor packed = (sends ? Packed : RoomFor)(tensor, elements.dtype);
               Broadcast(group, packed.data_ptr(), packed.data_ptr(), elements.Count(packed),
                         elements.carrier, root, stream);
               if (!sends) Unpack(tensor, packed);
             });
}

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  const at::Tensor& tensor =
      tensors.size() == 1 && tensors[0].is_sparse() ? tensors[0] : Only(tensors);
  const auto op = options.reduceOp.op_;
  TORCH_CHECK_VALUE(!tensor.is_sparse() || op == c10d::ReduceOp::SUM ||
                        op == c10d::ReduceOp::PREMUL_SUM ||
                        (op == c10d::ReduceOp::AVG && tensor.is_floating_point()),
                    "symm: a sparse tensor takes only sums, and averages of floats: make it dense");
  return Run(OpType::ALLREDUCE, tensors, {}, options,
             [tensor, strategy = strategy_, how = HowToRun(options.asyncOp), domain = domain(),
              reducer = Reducer(options.reduceOp, tensor.scalar_type())](const Group& group,
                                                                         symm_stream_t stream) {
               if (tensor.is_sparse())
                 return AllReduceSparse(*domain, group, stream, reducer, tensor);
               AllReduceInPlace(*strategy, group, stream, reducer, tensor, how);
             });
}

WorkPtr Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

WorkPtr Backend::allreduce_coalesced(Tensors& tensors,
                                     const c10d::AllreduceCoalescedOptions& options) {
  CheckParts("a tensor", tensors, tensors, 1);
  std::vector<Reducer> reducers;
  for (const at::Tensor& tensor : tensors)
    reducers.emplace_back(options.reduceOp, tensor.scalar_type());
  return Run(OpType::ALLREDUCE_COALESCED, tensors, {}, options,
             [=, strategy = strategy_, how = HowToRun(options.asyncOp)](const Group& group,
                                                                        symm_stream_t stream) {
               for (size_t i = 0; i < tensors.size(); ++i)
                 AllReduceInPlace(*strategy, group, stream, reducers[i], tensors[i], how);
             });
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  CheckRank("the root", options.rootRank);
  const at::Tensor& tensor = Only(tensors);
  const Reducer reducer(options.reduceOp, tensor.scalar_type());
  const int root = static_cast<int>(options.rootRank);
  return Run(OpType::REDUCE, tensors, {}, options,
             [=, receives = root == rank_](const Group& group, symm_stream_t stream) {
               const at::Tensor packed = reducer.Input(tensor, receives);
               Reduce(group, packed.data_ptr(), packed.data_ptr(), reducer->Count(packed),
                      reducer->carrier, reducer->reduction, root, stream);
               if (receives) Unpack(tensor, packed);
             });
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::AllgatherOptions& options) {
  Tensors outputs{output};
  Tensors inputs{input};
  return allgather_into_tensor_coalesced(outputs, inputs, options);
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::AllgatherOptions& options) {
  CheckParts("the output", outputs, inputs, size_);
  return Run(OpType::_ALLGATHER_BASE, outputs, inputs, options,
             [=, rank = rank_, strategy = strategy_, how = HowToRun(options.asyncOp)](
                 const Group& group, symm_stream_t stream) {
               for (size_t i = 0; i < inputs.size(); ++i) {
                 const Elements elements = AsBytes(inputs[i].scalar_type());
                 const at::Tensor to = RoomFor(outputs[i], elements.dtype);
                 const at::Tensor from =
                     Apart(Packed(inputs[i], elements.dtype), to, rank * inputs[i].nbytes());
                 strategy->AllGather(group, stream, elements, from, to, how);
                 Unpack(outputs[i], to);
               }
             });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                      const c10d::ReduceScatterOptions& options) {
  Tensors outputs{output};
  Tensors inputs{input};
  return reduce_scatter_tensor_coalesced(outputs, inputs, options);
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::ReduceScatterOptions& options) {
  CheckParts("the input", inputs, outputs, size_);
  std::vector<Reducer> reducers;
  for (const at::Tensor& input : inputs)
    reducers.emplace_back(options.reduceOp, input.scalar_type());
  return Run(OpType::_REDUCE_SCATTER_BASE, outputs, inputs, options,
             [=, rank = rank_, strategy = strategy_, how = HowToRun(options.asyncOp)](
                 const Group& group, symm_stream_t stream) {
               for (size_t i = 0; i < inputs.size(); ++i) {
                 const Reducer& reducer = reducers[i];
                 const at::Tensor to = RoomFor(outputs[i], reducer->dtype);
                 const at::Tensor from = Apart(reducer.Input(inputs[i], /*may_change=*/false), to,
                                               -rank * static_cast<int64_t>(to.nbytes()));
                 strategy->ReduceScatter(group, stream, *reducer, from, to, how);
                 Unpack(outputs[i], to);
               }
             });
}

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                               std::vector<int64_t>& output_splits,
                               std::vector<int64_t>& input_splits,
                               const c10d::AllToAllOptions& options) {
  CheckLike("the input", input, output);
  CheckLike("the output", output, input);
  const Elements elements = AsBytes(input.scalar_type());
  const std::vector<uint64_t> sends = CountsOf("the input", input, input_splits, elements, size_);
  const std::vector<uint64_t> receives =
      CountsOf("the output", output, output_splits, elements, size_);
  TORCH_CHECK_VALUE(sends[rank_] == receives[rank_], "symm: rank ", rank_, " sends itself ",
                    sends[rank_] / elements.carriers, " elements and expects ",
                    receives[rank_] / elements.carriers, ": make them equal");
  return Run(OpType::ALLTOALL_BASE, {output}, {input}, options,
             [=, even = input_splits.empty() && output_splits.empty()](const Group& group,
                                                                       symm_stream_t stream) {
               const at::Tensor to = RoomFor(output, elements.dtype);
               const at::Tensor from = Apart(Packed(input, elements.dtype), to, std::nullopt);
               if (even) {
                 AllToAll(group, from.data_ptr(), to.data_ptr(), sends[0], elements.carrier,
                          stream);
               } else {
                 AllToAllV(group, from.data_ptr(), to.data_ptr(), {sends}, {receives},
                           elements.carrier, stream);
               }
               Unpack(output, to);
             });
}

}  // namespace symm::shim

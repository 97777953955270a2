// The plain collectives of torch.ops.symm. Those that write to an argument do not return it, which
// lets the compiler functionalise them.

#include <ATen/ATen.h>

#include "client/python/shim/ops/definition.h"
#include "client/python/shim/ops/operation.h"

namespace symm::shim::ops {
namespace {

void AllReduceOut(const Tensor& input, Word op, Name group, const Tensor& out) {
  Operation(Dense("the input", input), group).AllReduce(op, Written(out));
}

Tensor AllReduce(const Tensor& input, Word op, Name group) {
  Tensor out = input.new_empty(input.sizes());
  AllReduceOut(input, op, group, out);
  return out;
}

void AllReduceInPlace(const Tensor& input, Word op, Name group) {
  Operation(input, group).AllReduce(op, Written(input));
}

// The compile pass has put the input in symmetric memory, unless the compiler could not.
Tensor AllReduceIntermediate(const Tensor& input, Word op, Name group) {
  if (!IsPacked(input) || !IsSymmetric(input)) return AllReduce(input, op, group);
  const Operation operation(input, group, Algorithm::kOneShot);
  operation.Share(input);
  Tensor out = input.new_empty(input.sizes());
  operation.AllReduce(op, out);
  return out;
}

void BroadcastInPlace(const Tensor& input, int64_t root, Name group) {
  Operation(Written(input), group).Broadcast(root);
}

void AllGatherOut(const Tensor& input, Name group, const Tensor& out) {
  Operation(Dense("the input", input), group).AllGather(Written(out));
}

Tensor AllGather(const Tensor& input, Name group) {
  const Operation operation(Dense("the input", input), group);
  Tensor out = operation.Gathered();
  operation.AllGather(out);
  return out;
}

void ReduceScatterOut(const Tensor& input, Word op, Name group, const Tensor& out,
                      bool split_last_dim) {
  Operation(Dense("the input", input), group).ReduceScatter(op, split_last_dim, Written(out));
}

Tensor ReduceScatter(const Tensor& input, Word op, Name group, bool split_last_dim) {
  const Operation operation(Dense("the input", input), group);
  Tensor out = operation.Scattered(split_last_dim);
  operation.ReduceScatter(op, split_last_dim, out);
  return out;
}

void AllToAllOut(const Tensor& input, Name group, const Tensor& out) {
  Operation(Dense("the input", input), group).AllToAll(Written(out));
}

Tensor AllToAll(const Tensor& input, Name group) {
  Tensor out = input.new_empty(input.sizes());
  AllToAllOut(input, group, out);
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(symm, library) {  // NOLINT
  Define<AllReduce>(library, "all_reduce(Tensor input, str reduce_op, str group_name) -> Tensor");
  Define<AllReduceInPlace>(library,
                           "all_reduce_(Tensor(a!) input, str reduce_op, str group_name) -> ()");
  Define<AllReduceOut>(
      library, "all_reduce_out(Tensor input, str reduce_op, str group_name, Tensor(a!) out) -> ()");
  Define<AllReduceIntermediate>(
      library, "_all_reduce_intermediate(Tensor input, str reduce_op, str group_name) -> Tensor");
  Define<BroadcastInPlace>(library, "broadcast_(Tensor(a!) input, int root, str group_name) -> ()");
  Define<AllGather>(library, "all_gather(Tensor input, str group_name) -> Tensor");
  Define<AllGatherOut>(library,
                       "all_gather_out(Tensor input, str group_name, Tensor(a!) out) -> ()");
  Define<ReduceScatter>(library,
                        "reduce_scatter(Tensor input, str reduce_op, str group_name, bool "
                        "split_last_dim=False) -> Tensor");
  Define<ReduceScatterOut>(library,
                           "reduce_scatter_out(Tensor input, str reduce_op, str group_name, "
                           "Tensor(a!) out, bool split_last_dim=False) -> ()");
  Define<AllToAll>(library, "all_to_all(Tensor input, str group_name) -> Tensor");
  Define<AllToAllOut>(library,
                      "all_to_all_out(Tensor input, str group_name, Tensor(a!) out) -> ()");
}

}  // namespace symm::shim::ops

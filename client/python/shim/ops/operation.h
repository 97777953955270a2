#pragma once

#include "client/python/shim/runtime/elements.h"
#include "client/python/shim/symmetric_memory/allocator.h"

namespace symm::shim {

// Collectives on the current stream, for torch.ops.symm and for the ops routed from torch's. They
// make no copy of a tensor that has had its rendezvous with the group. Each refuses bad arguments,
// with a ValueError or a TypeError, before it launches.
class Operation {
 public:
  Operation(const at::Tensor& input, const std::string& group_name,
            Algorithm algorithm = Algorithm::kAuto);

  MemoryGroup& group() const { return *group_; }
  // Makes the tensor's rendezvous, if it is symmetric and has had none. Returns whether it is.
  bool Share(const at::Tensor& tensor) const;
  // In its window, if it has had its rendezvous.
  Operand OperandOf(const at::Tensor& tensor, bool even_if_empty = false) const;
  // Calls launch(group, input, stream).
  template <typename Launch>
  void Run(Launch launch) const {
    group_->LaunchCollective(
        [&](symm_stream_t stream) { launch(group_->get(), OperandOf(input_), stream); });
  }

  // Room for the results.
  at::Tensor Gathered() const;
  at::Tensor Scattered(bool split_last_dim) const;

  void AllReduce(std::string_view op, const at::Tensor& output) const;
  void Reduce(std::string_view op, int64_t root, const at::Tensor& output) const;
  void Broadcast(int64_t root) const;
  void AllGather(const at::Tensor& output) const;
  void ReduceScatter(std::string_view op, bool split_last_dim, const at::Tensor& output) const;
  void AllToAll(const at::Tensor& output) const;

 private:
  Elements Combined(std::string_view op) const;
  void CheckOutput(const at::Tensor& output, int64_t elements) const;
  int Root(int64_t root) const;

  const at::Tensor input_;
  const std::shared_ptr<MemoryGroup> group_;
  const CallOptions options_;
};

// Puts symm's kernels behind torch.ops.symm_mem's collectives: symm_mem_ops.cc.
void RouteTorchOps();

}  // namespace symm::shim

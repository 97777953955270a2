#pragma once

#include "client/python/shim/process_group/arguments.h"
#include "client/python/shim/process_group/backend.h"
#include "client/python/shim/process_group/hierarchy.h"

namespace symm::shim {

// The backend of a group with ranks on several nodes. What a Hierarchy does not do, it passes to
// gloo or NCCL over all the ranks.
class SpanningBackend final : public Backend {
 public:
  // `layout` is even.
  static c10::intrusive_ptr<Backend> Open(const c10::intrusive_ptr<c10d::Store>& store,
                                          const NodeLayout& layout, const Options& options);
  SpanningBackend(const NodeLayout& layout, const Options& options,
                  const Hierarchy::Networks& networks);

  void eagerConnectSingleDevice(at::Device device) override;
  void setTimeout(milliseconds timeout) override;
  void abort() override;
  WorkPtr barrier(const c10d::BarrierOptions& options) override;

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  WorkPtr allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override;
  WorkPtr allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& options) override;
  WorkPtr gather(std::vector<Tensors>& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override;
  WorkPtr scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                  const c10d::ScatterOptions& options) override;
  WorkPtr reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                         const c10d::ReduceScatterOptions& options) override;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                        std::vector<int64_t>& input_splits,
                        const c10d::AllToAllOptions& options) override;
  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override;
  WorkPtr send(Tensors& tensors, int peer, int tag) override;
  WorkPtr recv(Tensors& tensors, int peer, int tag) override;
  WorkPtr recvAnysource(Tensors& tensors, int tag) override;

 private:
  BackendPtr WorldOf(const Tensors& tensors) const;
  // Whether a send or a receive waits for the end of a batch.
  bool Batched(const Tensors& tensors) const { return coalescing() && Only(tensors).is_cuda(); }
  WorkPtr LaunchTransfers(const std::vector<Transfer>& transfers, int only_peer) override;

  const std::shared_ptr<Network> world_;
  const std::array<std::shared_ptr<Network>, 3> networks_;
};

}  // namespace symm::shim

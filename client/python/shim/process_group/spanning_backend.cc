#include "client/python/shim/process_group/spanning_backend.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace symm::shim {
namespace {

bool AreUneven(const std::vector<Tensors>& lists) {
  return lists.size() == 1 && std::ranges::any_of(lists[0], [&](const at::Tensor& part) {
           return part.numel() != lists[0][0].numel();
         });
}

}  // namespace

c10::intrusive_ptr<Backend> SpanningBackend::Open(const c10::intrusive_ptr<c10d::Store>& store,
                                                  const NodeLayout& layout,
                                                  const Options& options) {
  const auto open = [&](const std::string& part, int rank, int size) {
    return Network::Open({c10::make_intrusive<c10d::PrefixStore>(
                              c10::str("symm/", layout.token(), "/", part), store),
                          options.group_name + "-" + part, rank, size, options.timeout});
  };
  const auto open_rail = [&](const char* part) {
    return open(c10::str(part, layout.place()), layout.node(),
                static_cast<int>(layout.nodes().size()));
  };
  const Hierarchy::Networks networks{open("world", layout.rank(), layout.size()), open_rail("rail"),
                                     open_rail("barriers")};
  return c10::make_intrusive<SpanningBackend>(layout, options, networks);
}

SpanningBackend::SpanningBackend(const NodeLayout& layout, const Options& options,
                                 const Hierarchy::Networks& networks)
    : Backend(layout, options, std::make_shared<Hierarchy>(options.domain, layout, networks)),
      world_(networks.world),
      networks_{networks.rail, networks.barriers, networks.world} {
  for (const auto& network : networks_) Register(domain(), network);
}

void SpanningBackend::eagerConnectSingleDevice(at::Device device) {
  Backend::eagerConnectSingleDevice(device);
  world_->Connect(device);
}

void SpanningBackend::setTimeout(milliseconds timeout) {
  Backend::setTimeout(timeout);
  for (const auto& network : networks_) network->SetTimeout(timeout);
}

// NCCL's kernels go first, since symm's may be queued behind them.
void SpanningBackend::abort() {
  for (const auto& network : networks_) network->Abort();
  Backend::abort();
}

// Only a GPU that is named is connected, since the nodes have no other way to agree on that.
WorkPtr SpanningBackend::barrier(const c10d::BarrierOptions& options) {
  if (options.device.has_value() && options.device->has_index()) world_->Connect(*options.device);
  return Backend::barrier(options);
}

BackendPtr SpanningBackend::WorldOf(const Tensors& tensors) const {
  TORCH_CHECK_VALUE(!tensors.empty(), "symm: pass at least one tensor");
  return world_->For(tensors[0].device());
}

WorkPtr SpanningBackend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return Note(WorldOf(tensors)->broadcast(tensors, options));
}

WorkPtr SpanningBackend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (tensors.empty() || !tensors[0].is_sparse()) return Backend::allreduce(tensors, options);
  // gloo takes sparse tensors of either device, and NCCL's usual build takes none.
  return Note(world_->For(c10::kCPU)->allreduce(tensors, options));
}

WorkPtr SpanningBackend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return Note(WorldOf(tensors)->reduce(tensors, options));
}

WorkPtr SpanningBackend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                                   const c10d::AllgatherOptions& options) {
  if (!AreUneven(outputs)) return Backend::allgather(outputs, inputs, options);
  return Note(WorldOf(inputs)->allgather(outputs, inputs, options));
}

WorkPtr SpanningBackend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                             const c10d::AllgatherOptions& options) {
  const auto as_first = [&](const Tensors& parts) {
    return std::ranges::equal(parts, outputs[0], {}, &at::Tensor::numel, &at::Tensor::numel);
  };
  if (std::ranges::all_of(outputs, as_first))
    return Backend::allgather_coalesced(outputs, inputs, options);
  return Note(WorldOf(inputs)->allgather_coalesced(outputs, inputs, options));
}

WorkPtr SpanningBackend::gather(std::vector<Tensors>& outputs, Tensors& inputs,
                                const c10d::GatherOptions& options) {
  return Note(WorldOf(inputs)->gather(outputs, inputs, options));
}

WorkPtr SpanningBackend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                 const c10d::ScatterOptions& options) {
  return Note(WorldOf(outputs)->scatter(outputs, inputs, options));
}

WorkPtr SpanningBackend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                        const c10d::ReduceScatterOptions& options) {
  if (!AreUneven(inputs)) return Backend::reduce_scatter(outputs, inputs, options);
  return Note(WorldOf(outputs)->reduce_scatter(outputs, inputs, options));
}

WorkPtr SpanningBackend::alltoall_base(at::Tensor& output, at::Tensor& input,
                                       std::vector<int64_t>& output_splits,
                                       std::vector<int64_t>& input_splits,
                                       const c10d::AllToAllOptions& options) {
  return Note(WorldOf({input})->alltoall_base(output, input, output_splits, input_splits, options));
}

WorkPtr SpanningBackend::alltoall(Tensors& outputs, Tensors& inputs,
                                  const c10d::AllToAllOptions& options) {
  return Note(WorldOf(inputs)->alltoall(outputs, inputs, options));
}

WorkPtr SpanningBackend::send(Tensors& tensors, int peer, int tag) {
  CheckRank("the peer", peer);
  if (Batched(tensors)) return Backend::send(tensors, peer, tag);
  return Note(WorldOf(tensors)->send(tensors, peer, tag));
}

WorkPtr SpanningBackend::recv(Tensors& tensors, int peer, int tag) {
  CheckRank("the peer", peer);
  if (Batched(tensors)) return Backend::recv(tensors, peer, tag);
  return Note(WorldOf(tensors)->recv(tensors, peer, tag));
}

WorkPtr SpanningBackend::recvAnysource(Tensors& tensors, int tag) {
  return Note(WorldOf(tensors)->recvAnysource(tensors, tag));
}

WorkPtr SpanningBackend::LaunchTransfers(const std::vector<Transfer>& transfers,
                                         int /*only_peer*/) {
  const BackendPtr nccl = WorldOf({transfers[0].tensor});
  nccl->startCoalescing();
  try {
    for (const auto& [tensor, peer, sends] : transfers) {
      Tensors one{tensor};
      sends ? nccl->send(one, peer, 0) : nccl->recv(one, peer, 0);
    }
  } catch (const c10::Error&) {
    nccl->endCoalescing();
    throw;
  }
  return nccl->endCoalescing();
}

}  // namespace symm::shim

// The process group's sends and receives: by gloo's rules on the CPU, and by NCCL's on a GPU.

#include "client/python/shim/process_group/backend.h"

namespace symm::shim {

WorkPtr Backend::send(Tensors& tensors, int peer, int tag) {
  return Start({Only(tensors), peer, /*sends=*/true}, tag);
}

WorkPtr Backend::recv(Tensors& tensors, int peer, int tag) {
  return Start({Only(tensors), peer, /*sends=*/false}, tag);
}

WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) {
  TORCH_CHECK_VALUE(Only(tensors).is_cpu(),
                    "symm: a receive into a CUDA tensor must name its source");
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  return Note(communicator_->host_transport().Receive(tensors[0], HostTransport::kAnySource, tag,
                                                      communicator_->timeout()));
}

WorkPtr Backend::Start(const Transfer& transfer, int tag) {
  CheckRank("the peer", transfer.peer);
  if (transfer.tensor.is_cpu()) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    return Note((communicator_->host_transport().*
                 (transfer.sends ? &HostTransport::Send : &HostTransport::Receive))(
        transfer.tensor, transfer.peer, tag, communicator_->timeout()));
  }
  if (coalescing()) {
    coalescing_.transfers.push_back(transfer);
    return nullptr;
  }
  const bool in_pair = communicator_->PairsWith(transfer.peer);
  return Note(LaunchTransfers({transfer}, in_pair ? transfer.peer : Communicator::kEveryRank));
}

WorkPtr Backend::LaunchTransfers(const std::vector<Transfer>& transfers, int only_peer) {
  const c10::Device device = transfers[0].tensor.device();
  Tensors tensors;
  for (const Transfer& transfer : transfers) {
    TORCH_CHECK_VALUE(transfer.tensor.device() == device,
                      "symm: put a batch's tensors on one device");
    tensors.push_back(transfer.tensor);
  }
  const auto launch = [&](const Group& group, symm_stream_t stream) {
    Batch batch;
    Tensors staged;
    for (const auto& [tensor, peer, sends] : transfers) {
      const Elements elements = AsBytes(tensor.scalar_type());
      void* const data =
          staged.emplace_back((sends ? Packed : RoomFor)(tensor, elements.dtype)).data_ptr();
      const int other = only_peer == Communicator::kEveryRank ? peer : (peer < rank_ ? 0 : 1);
      if (sends) {
        batch.Send(data, elements.Count(tensor), elements.carrier, other);
      } else {
        batch.Receive(data, elements.Count(tensor), elements.carrier, other);
      }
    }
    batch.Launch(group, stream);
    for (size_t i = 0; i < transfers.size(); ++i) {
      if (!transfers[i].sends) Unpack(transfers[i].tensor, staged[i]);
    }
  };
  const c10d::OpType type = transfers[0].sends ? c10d::OpType::SEND : c10d::OpType::RECV;
  return communicator_->Run({type, device, tensors, {}, /*async=*/true, {}, launch}, only_peer);
}

void Backend::startCoalescing() {
  coalescing_ = {};
  coalescer_ = std::this_thread::get_id();
}

WorkPtr Backend::endCoalescing() {
  coalescer_ = std::thread::id();
  Coalescing ended = std::exchange(coalescing_, {});
  if (!ended.transfers.empty())
    ended.works.push_back(Note(LaunchTransfers(ended.transfers, Communicator::kEveryRank)));
  return AllOf(std::move(ended.works));
}

}  // namespace symm::shim

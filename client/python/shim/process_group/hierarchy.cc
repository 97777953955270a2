#include "client/python/shim/process_group/hierarchy.h"

#include <ATen/ATen.h>

#include <future>

#include "client/python/shim/runtime/work.h"

namespace symm::shim {
namespace {

at::Tensor BytesOf(const at::Tensor& packed) {
  return packed.as_strided({packed.numel()}, {1}).view(at::kByte);
}

// Ends early if the node's group fails or is aborted. NCCL gives no work: it runs on the stream.
void AwaitRail(const Group& group, const WorkPtr& work, c10::Device device) {
  if (work == nullptr) return;
  if (device.is_cpu()) {
    const auto done = std::make_shared<std::promise<void>>();
    const std::future<void> finished = done->get_future();
    work->getFuture()->addCallback([done](c10::ivalue::Future&) { done->set_value(); });
    while (finished.wait_for(milliseconds(20)) == std::future_status::timeout) group.Check();
  }
  work->wait();
}

// A type that gloo and NCCL both reduce.
at::ScalarType OnRail(at::ScalarType dtype) {
  if (c10::isFloat8Type(dtype)) return at::kFloat;
  if (dtype == at::kBool) return at::kByte;
  if (dtype == at::kShort || dtype == at::kUInt16) return at::kInt;
  return dtype == at::kUInt32 || dtype == at::kUInt64 ? at::kLong : dtype;
}

c10d::ReduceOp::RedOpType OnRail(Reduction reduction, at::ScalarType dtype) {
  using Op = c10d::ReduceOp;
  const bool logical = dtype == at::kBool;
  switch (reduction) {
    case Reduction::kProduct:
      return Op::PRODUCT;
    case Reduction::kMin:
      return Op::MIN;
    case Reduction::kMax:
      return Op::MAX;
    case Reduction::kAnd:
      return logical ? Op::MIN : Op::BAND;
    case Reduction::kOr:
      return logical ? Op::MAX : Op::BOR;
    case Reduction::kXor:
      return Op::BXOR;
    default:
      return Op::SUM;
  }
}

// Refuses what the rail cannot do, before anything is sent. Returns the node's part of the rest.
Elements WithinNode(Elements elements, c10::Device device) {
  using Op = c10d::ReduceOp;
  const auto op = OnRail(elements.reduction, elements.dtype);
  TORCH_CHECK_VALUE(device.is_cpu() || (op != Op::BAND && op != Op::BOR && op != Op::BXOR),
                    "symm: NCCL has no bitwise reductions, so across nodes they need CPU tensors");
  const bool averages = elements.reduction == Reduction::kAverage;
  const bool heeds_sign = averages || op == Op::MIN || op == Op::MAX;
  TORCH_CHECK_VALUE(elements.dtype != at::kUInt64 || !heeds_sign,
                    "symm: across nodes, uint64 has no minimum, maximum or average: use int64");
  if (averages && c10::isIntegralType(elements.dtype, /*includeBool=*/true))
    elements.reduction = Reduction::kSum;
  return elements;
}

class Hierarchy final : public Strategy {
 public:
  Hierarchy(DomainPtr domain, NodeLayout layout, Networks networks)
      : domain_(std::move(domain)), layout_(std::move(layout)), networks_(std::move(networks)) {
    for (const std::vector<int>& ranks : layout_.nodes())
      in_blocks_ &= ranks.back() - ranks.front() + 1 == places_;
  }

  void AllReduce(const CallContext& call, const Elements& elements,
                 const at::Tensor& tensor) override {
    const Elements local = WithinNode(elements, tensor.device());
    if (tensor.numel() == 0) return;
    const at::Tensor flat = tensor.view(-1);
    const int64_t share = (flat.numel() + places_ - 1) / places_;
    const bool padded = share * places_ != flat.numel();
    const at::Tensor whole = padded ? flat.new_empty({share * places_}) : flat;
    if (padded) {
      whole.narrow(0, 0, flat.numel()).copy_(flat);
      BytesOf(whole.slice(0, flat.numel())).zero_();
    }
    const at::Tensor own = whole.narrow(0, layout_.place() * share, share);
    FailTogether([&] {
      if (places_ > 1) Strategy::ReduceScatter(call, local, whole, own);
      ReduceOnRail(call.group, elements.reduction, own, own);
      if (places_ > 1) Strategy::AllGather(call, local, own, whole);
    });
    if (padded) flat.copy_(whole.narrow(0, 0, flat.numel()));
  }

  void AllGather(const CallContext& call, const Elements& /*elements*/, const at::Tensor& from,
                 const at::Tensor& to) override {
    if (from.numel() == 0) return;
    at::Tensor sent = BytesOf(from);
    const at::Tensor by_place = sent.new_empty({places_, nodes_ * sent.numel()});
    at::Tensor of_rail = by_place[layout_.place()];
    FailTogether([&] {
      c10d::AllgatherOptions options;
      options.asyncOp = false;
      AwaitRail(call.group, RailFor(from.device())->_allgather_base(of_rail, sent, options),
                from.device());
      if (places_ > 1) Strategy::AllGather(call, AsBytes(at::kByte), of_rail, by_place);
    });
    Rearrange(to, by_place, /*to_ranks=*/true);
  }

  void ReduceScatter(const CallContext& call, const Elements& elements, const at::Tensor& from,
                     const at::Tensor& to) override {
    const Elements local = WithinNode(elements, from.device());
    if (to.numel() == 0) return;
    const at::Tensor by_place = from.new_empty({places_, nodes_ * to.numel()});
    const at::Tensor of_rail = by_place[layout_.place()];
    Rearrange(from, by_place, /*to_ranks=*/false);
    FailTogether([&] {
      if (places_ > 1) Strategy::ReduceScatter(call, local, by_place, of_rail);
      ReduceOnRail(call.group, elements.reduction, of_rail, to);
    });
  }

  // Each rank of the rail has passed its own node's barrier.
  void FinishBarrier(const Group& group) override {
    FailTogether(
        [&] { AwaitRail(group, networks_.barriers->For(c10::kCPU)->barrier(), c10::kCPU); });
  }

 private:
  // If `stages` fails, it ends the waits of this node's ranks and of this rail's.
  void FailTogether(const std::function<void()>& stages) const {
    const auto fail = [&](const Exception& cause) {
      domain_->Fail(cause);
      networks_.rail->Abort();
      networks_.barriers->Abort();
    };
    try {
      stages();
    } catch (const Exception& error) {
      fail(error);
      throw;
    } catch (const std::exception& error) {
      std::vector<int> rail;
      for (const std::vector<int>& ranks : layout_.nodes()) rail.push_back(ranks[layout_.place()]);
      const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
      const Exception cause(
          SYMM_ERROR_SYSTEM,
          c10::str("the call failed between the nodes, among ranks ", c10::Join(", ", rail), ": ",
                   of_torch != nullptr ? of_torch->what_without_backtrace() : error.what()));
      fail(cause);
      throw Exception(cause);
    }
  }

  BackendPtr RailFor(c10::Device device) const {
    networks_.world->Connect(device);
    return networks_.rail->For(device);
  }

  // Reduces `parts` along the rail. `own` is all of it, or gets this node's row.
  void ReduceOnRail(const Group& group, Reduction reduction, const at::Tensor& parts,
                    const at::Tensor& own) const {
    const auto real = [](const at::Tensor& tensor) {
      return (tensor.is_complex() ? at::view_as_real(tensor) : tensor).view(-1);
    };
    Tensors carried{real(parts).to(OnRail(c10::toRealValueType(parts.scalar_type())))};
    const bool averages = reduction == Reduction::kAverage;
    if (averages && carried[0].is_floating_point()) carried[0].div_(nodes_);
    const BackendPtr rail = RailFor(parts.device());
    const bool whole = parts.numel() == own.numel();
    const auto asked = [&](auto options) {
      options.reduceOp = OnRail(reduction, parts.scalar_type());
      options.asyncOp = false;
      return options;
    };
    at::Tensor result = whole ? carried[0] : carried[0].view({nodes_, -1})[layout_.node()];
    // gloo's own reduce-scatter is an all-reduce too, and has no future.
    AwaitRail(
        group,
        whole || parts.is_cpu()
            ? rail->allreduce(carried, asked(c10d::AllreduceOptions()))
            : rail->_reduce_scatter_base(result, carried[0], asked(c10d::ReduceScatterOptions())),
        parts.device());
    if (averages && !result.is_floating_point()) result.div_(layout_.size(), "trunc");
    if (result.data_ptr() != own.data_ptr()) real(own).copy_(result);
  }

  // Copies between rows in the ranks' order, and rows by place and then by node.
  void Rearrange(const at::Tensor& by_rank, const at::Tensor& by_place, bool to_ranks) const {
    const auto copy = [&](const at::Tensor& ranked, const at::Tensor& placed) {
      to_ranks ? ranked.copy_(placed) : placed.copy_(ranked);
    };
    // Wide elements copy faster.
    const auto wide = [](const at::Tensor& tensor) {
      return reinterpret_cast<uintptr_t>(tensor.data_ptr()) % 8 == 0 &&
             tensor.storage_offset() % 8 == 0;
    };
    at::Tensor ranked = BytesOf(by_rank);
    at::Tensor placed = BytesOf(by_place);
    if (ranked.numel() % (8 * layout_.size()) == 0 && wide(ranked) && wide(placed)) {
      ranked = ranked.view(at::kLong);
      placed = placed.view(at::kLong);
    }
    placed = placed.view({places_, nodes_, -1});
    if (in_blocks_) return copy(ranked.view({nodes_, places_, -1}), placed.transpose(0, 1));
    ranked = ranked.view({layout_.size(), -1});
    for (int64_t node = 0; node < nodes_; ++node) {
      for (int64_t place = 0; place < places_; ++place)
        copy(ranked[layout_.nodes()[node][place]], placed[place][node]);
    }
  }

  const DomainPtr domain_;
  const NodeLayout layout_;
  const int64_t nodes_ = std::ssize(layout_.nodes());
  const int64_t places_ = std::ssize(layout_.neighbours());
  bool in_blocks_ = true;  // Whether each node's ranks follow each other.
  const Networks networks_;
};

}  // namespace

std::shared_ptr<Strategy> NewHierarchy(DomainPtr domain, NodeLayout layout, Networks networks) {
  return std::make_shared<Hierarchy>(std::move(domain), std::move(layout), std::move(networks));
}

}  // namespace symm::shim

#include "client/python/shim/process_group/backend.h"

#include "client/python/shim/failure/teardown.h"
#include "client/python/shim/process_group/destruction.h"
#include "client/python/shim/process_group/spanning_backend.h"
#include "client/python/shim/symmetric_memory/memory_group.h"

namespace symm::shim {
namespace {

// NCCL's kernel is queued behind symm's. Once a failed call let it run, it would carry that call's
// output to other nodes.
Settings SettingsFor(const NodeLayout& layout, Settings settings) {
  if (layout.spans_nodes()) settings.AddFlags(SYMM_GROUP_TRAP_ON_FAILURE);
  return settings;
}

}  // namespace

c10::intrusive_ptr<Backend> Backend::Create(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                            int size, Options options) {
  options.Validate();
  options.domain = std::make_shared<FailureDomain>(options.group_name, rank);
  const NodeLayout layout = NodeLayout::Exchange(*store, *options.domain, options.group_name, rank,
                                                 size, UsableTimeout(options.timeout));
  if (layout.spans_nodes()) return SpanningBackend::Open(store, layout.Evened(), options);
  return c10::make_intrusive<Backend>(layout, options, std::make_shared<Strategy>());
}

Backend::Backend(const NodeLayout& layout, const Options& options,
                 std::shared_ptr<Strategy> strategy)
    : c10d::Backend(layout.rank(), layout.size()),
      options_(options),
      communicator_(Communicator::Open(
          options.domain, Bootstrap::OfThisNode(options.group_name, layout),
          SettingsFor(layout, options), UsableTimeout(options.timeout), strategy)),
      strategy_(std::move(strategy)) {
  init();
}

Backend::~Backend() { DiscardUnlessHeld(domain()); }

// Only the new group's ranks take part. torch asks once for each type of device.
c10::intrusive_ptr<c10d::Backend> Backend::split(
    const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
    const c10::intrusive_ptr<c10d::Backend::Options>& given) {
  for (const int rank : ranks) CheckRank("a rank of the split", rank);
  const auto own = std::ranges::find(ranks, rank_);
  if (own == ranks.end()) return nullptr;
  if (auto last = last_split_.lock(); last != nullptr && last->getGroupUid().empty() &&
                                      last->getBackendOptions()->group_name == given->group_name) {
    return last;
  }
  const auto* ours = dynamic_cast<const Options*>(given.get());
  Options options = ours != nullptr ? *ours : options_;
  options.group_name = given->group_name;
  options.timeout = given->timeout;
  const auto part =
      Create(store, static_cast<int>(own - ranks.begin()), static_cast<int>(ranks.size()), options);
  if (connected_eagerly_.has_value()) part->eagerConnectSingleDevice(*connected_eagerly_);
  last_split_ = c10::intrusive_ptr<c10d::Backend>(part);
  return part;
}

void Backend::eagerConnectSingleDevice(at::Device device) {
  if (device.is_cpu()) return;
  communicator_->Connect(device);
  connected_eagerly_ = device;
}

void Backend::setTimeout(milliseconds timeout) {
  communicator_->SetTimeout(UsableTimeout(timeout));
  for (const auto& group : MemoryGroup::Joined(getGroupUid()))
    group->SetTimeout(UsableTimeout(timeout));
  options_.timeout = timeout;
}

c10d::ErrorType Backend::getError() {
  return domain()->HasFailed() ? c10d::ErrorType::COMM_ERROR : c10d::ErrorType::SUCCESS;
}

void Backend::abort() { AbortProcessGroup(domain()); }

void Backend::shutdown() { ShutDownProcessGroup(domain(), communicator_->timeout()); }

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  std::optional<at::Device> device = connected_eagerly_;
  if (options.device.has_value() && options.device->is_cuda() && options.device->has_index())
    device = options.device;
  return Note(communicator_->Barrier(device, options.asyncOp, options.timeout));
}

WorkPtr Backend::Note(WorkPtr work) {
  ++calls_;
  if (coalescing() && work != nullptr) coalescing_.works.push_back(work);
  return work;
}

void Backend::CheckRank(const char* role, int64_t rank) const {
  TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "symm: ", role, ", ", rank,
                    ", is out of range: use 0 to ", size_ - 1);
}

const at::Tensor& Only(const Tensors& tensors) {
  TORCH_CHECK_VALUE(tensors.size() == 1, "symm: the call takes one tensor a rank, not ",
                    tensors.size());
  CheckLike("the tensor", tensors[0], tensors[0]);
  return tensors[0];
}

Reducer::Reducer(const c10d::ReduceOp& op, at::ScalarType dtype) {
  using enum Reduction;
  constexpr Reduction kByOp[] = {kSum, kAverage, kProduct, kMin, kMax, kAnd, kOr, kXor, kSum};
  TORCH_CHECK_VALUE(op.op_ < std::size(kByOp), "symm: that ReduceOp is not known");
  elements_ = Reduced(dtype, kByOp[op.op_]);
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM) return;
  factor_ = c10::dynamic_intrusive_pointer_cast<c10d::NCCLPreMulSumSupplement>(op.supplement_);
  TORCH_CHECK_VALUE(factor_ != nullptr, "symm: PREMUL_SUM needs a factor");
  TORCH_CHECK_TYPE(!c10::isIntegralType(dtype, /*includeBool=*/true) && !c10::isFloat8Type(dtype),
                   "symm: PREMUL_SUM takes floats of 16 bits or more, not ", dtype);
}

at::Tensor Reducer::Input(const at::Tensor& tensor, bool may_change) const {
  at::Tensor packed = Packed(tensor, elements_.dtype);
  if (factor_ == nullptr) return packed;
  if (!may_change && packed.is_same(tensor)) packed = packed.clone();
  const at::Tensor& factor = factor_->tensor_factor;
  if (!factor.defined()) return packed.mul_(factor_->double_factor);
  if (factor.is_cuda()) factor.record_stream(CurrentStream(factor.device()));
  return packed.mul_(factor.reshape({}));
}

}  // namespace symm::shim

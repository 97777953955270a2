#include "client/python/shim/process_group/reducer.h"

#include <ATen/ATen.h>

#include "client/python/shim/failure/pending_work.h"
#include "client/python/shim/runtime/streams.h"

namespace symm::shim {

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

}  // namespace symm::shim

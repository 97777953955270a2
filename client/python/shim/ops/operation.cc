#include "client/python/shim/ops/operation.h"

#include <ATen/ATen.h>

namespace symm::shim {
namespace {

const at::Tensor& CheckPacked(const char* role, const at::Tensor& tensor, const at::Tensor& model) {
  CheckLike(role, tensor, model);
  TORCH_CHECK_VALUE(IsPacked(tensor), "symm: ", role, " must be contiguous: pass .contiguous()");
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): callers pass arguments.
}

}  // namespace

Operation::Operation(const at::Tensor& input, const std::string& group_name, Algorithm algorithm)
    : input_(CheckPacked("the input", input, input)),
      group_(MemoryGroupOf(group_name, input.device())),
      options_{algorithm} {}

bool Operation::Share(const at::Tensor& tensor) const {
  return group_->domain()->Run([&] { return WindowOf(tensor, group_, /*share=*/true) != nullptr; });
}

at::Tensor Operation::Gathered() const {
  at::DimVector sizes(input_.dim() == 0 ? c10::IntArrayRef{1} : input_.sizes());
  sizes.front() *= group_->size();
  return input_.new_empty(sizes);
}

at::Tensor Operation::Scattered(bool split_last_dim) const {
  TORCH_CHECK_VALUE(input_.dim() > 0, "symm: the input needs a dimension to split");
  at::DimVector sizes(input_.sizes());
  int64_t& size = split_last_dim ? sizes.back() : sizes.front();
  TORCH_CHECK_VALUE(size % group_->size() == 0, "symm: the input's ",
                    split_last_dim ? "last" : "first", " dimension, ", size,
                    ", must be divisible by the group's size, ", group_->size());
  size /= group_->size();
  return input_.new_empty(sizes);
}

Elements Operation::Combined(std::string_view op) const {
  using enum Reduction;
  constexpr std::pair<std::string_view, Reduction> kOps[] = {
      {"sum", kSum}, {"avg", kAverage}, {"product", kProduct}, {"min", kMin},
      {"max", kMax}, {"band", kAnd},    {"bor", kOr},          {"bxor", kXor}};
  const auto* found =
      std::ranges::find_if(kOps, [&](const auto& each) { return each.first == op; });
  TORCH_CHECK_VALUE(found != std::end(kOps),
                    "symm: reduce_op must be sum, avg, product, min, max, band, bor or bxor");
  const Elements elements = Reduced(input_.scalar_type(), found->second);
  TORCH_CHECK_TYPE(elements.dtype == input_.scalar_type(), "symm cannot reduce ",
                   input_.scalar_type(), " here: convert it to ", elements.dtype);
  return elements;
}

void Operation::CheckOutput(const at::Tensor& output, int64_t elements) const {
  CheckPacked("the output", output, input_);
  TORCH_CHECK_VALUE(output.numel() == elements, "symm: the output has ", output.numel(),
                    " elements: it must have ", elements);
}

int Operation::Root(int64_t root) const {
  TORCH_CHECK_VALUE(root >= 0 && root < group_->size(), "symm: root ", root,
                    " is out of range: use 0 to ", group_->size() - 1);
  return static_cast<int>(root);
}

Operand Operation::OperandOf(const at::Tensor& tensor, bool even_if_empty) const {
  Operand operand(tensor.data_ptr());
  if (tensor.numel() == 0 && !even_if_empty) return operand;
  if (const auto window = WindowOf(tensor, group_, /*share=*/false)) {
    operand.window = window->window->get();
    // An empty tensor has no address of its own.
    const auto storage = reinterpret_cast<uintptr_t>(tensor.storage().data());
    operand.at = storage + (tensor.storage_offset() * tensor.itemsize()) -
                 reinterpret_cast<uintptr_t>(window->info.data);
  }
  return operand;
}

void Operation::AllReduce(std::string_view op, const at::Tensor& output) const {
  const Elements elements = Combined(op);
  CheckOutput(output, input_.numel());
  Run([&](const Group& group, Operand input, symm_stream_t stream) {
    symm::AllReduce(group, input, output.is_same(input_) ? input : OperandOf(output),
                    elements.Count(input_), elements.carrier, elements.reduction, stream, options_);
  });
}

void Operation::Reduce(std::string_view op, int64_t root, const at::Tensor& output) const {
  const Elements elements = Combined(op);
  const bool receives = Root(root) == group_->rank();
  if (receives) CheckOutput(output, input_.numel());
  Run([&](const Group& group, Operand input, symm_stream_t stream) {
    symm::Reduce(group, input, receives ? output.data_ptr() : nullptr, elements.Count(input_),
                 elements.carrier, elements.reduction, Root(root), stream, options_);
  });
}

void Operation::Broadcast(int64_t root) const {
  const Elements elements = Moved(input_.scalar_type());
  Run([&](const Group& group, Operand input, symm_stream_t stream) {
    symm::Broadcast(group, input, input, elements.Count(input_), elements.carrier, Root(root),
                    stream, options_);
  });
}

void Operation::AllGather(const at::Tensor& output) const {
  const Elements elements = Moved(input_.scalar_type());
  CheckOutput(output, input_.numel() * group_->size());
  Run([&](const Group& group, Operand input, symm_stream_t stream) {
    symm::AllGather(group, input, OperandOf(output), elements.Count(input_), elements.carrier,
                    stream, options_);
  });
}

void Operation::ReduceScatter(std::string_view op, bool split_last_dim,
                              const at::Tensor& output) const {
  const Elements elements = Combined(op);
  const int64_t columns = split_last_dim && input_.dim() > 0 ? input_.size(-1) : input_.numel();
  TORCH_CHECK_VALUE(columns % group_->size() == 0, "symm: what is split, ", columns,
                    " elements, must be divisible by the group's size, ", group_->size());
  CheckOutput(output, input_.numel() / group_->size());
  Run([&](const Group& group, Operand input, symm_stream_t stream) {
    ReduceScatterLastDim(group, input, OperandOf(output),
                         columns == 0 ? 0 : input_.numel() / columns, columns * elements.carriers,
                         elements.carrier, elements.reduction, stream, options_);
  });
}

void Operation::AllToAll(const at::Tensor& output) const {
  const Elements elements = Moved(input_.scalar_type());
  TORCH_CHECK_VALUE(input_.dim() > 0 && input_.size(0) % group_->size() == 0,
                    "symm: the input's first dimension must be divisible by the group's size, ",
                    group_->size());
  CheckOutput(output, input_.numel());
  Run([&](const Group& group, Operand input, symm_stream_t stream) {
    symm::AllToAll(group, input, OperandOf(output), elements.Count(input_) / group_->size(),
                   elements.carrier, stream, options_);
  });
}

}  // namespace symm::shim

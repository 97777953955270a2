// symm's kernels behind torch.ops.symm_mem's collectives.
//
// A call that torch would refuse is refused here too, and then handed to torch's own kernel, so
// that the caller gets torch's message.

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "client/python/shim/ops/operation.h"
#include "client/python/shim/runtime/gpu_work.h"

namespace symm::shim::routes {
namespace {

using at::Tensor;
using Arguments = c10::ArrayRef<c10::IValue>;
using Route = Tensor (*)(Arguments);

// The largest of 16, 8, 4, 2 and 1 that divides both the tensor's offset and its length.
int64_t AlignmentOf(const Tensor& tensor) {
  const int64_t bits = (tensor.storage_offset() * tensor.element_size()) | tensor.nbytes() | 16;
  return bits & -bits;
}

void CheckShared(const Operation& operation, const Tensor& tensor) {
  TORCH_CHECK_VALUE(IsPacked(tensor), "symm: the symmetric tensor must be contiguous");
  TORCH_CHECK_VALUE(operation.Share(tensor),
                    "symm: the tensor is not symmetric: allocate it with symm_mem.empty");
  TORCH_CHECK_VALUE(
      AlignmentOf(tensor) >= 4,
      "symm: the tensor's offset and size must be multiples of 4 bytes; torch.ops.symm takes any");
}

void CheckSum(const c10::IValue& op) {
  TORCH_CHECK_VALUE(op.toStringView() == "sum",
                    "symm: this op only sums; torch.ops.symm has other reductions");
}

// Sums `input`, which is the symmetric tensor, or else is copied to its start.
Tensor Sum(const Tensor& symmetric, const Tensor& input, const c10::IValue& op,
           const c10::IValue& group, Tensor output) {
  CheckSum(op);
  const Operation operation(input, group.toStringRef());
  CheckShared(operation, symmetric);
  if (!output.defined()) output = input.new_empty(input.sizes());
  CheckShape("the output", output, input.sizes());
  if (input.data_ptr() != symmetric.data_ptr()) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    symmetric.view(-1).narrow(0, 0, input.numel()).copy_(input.view(-1));
  }
  operation.AllReduce("sum", output);
  return output;
}

Tensor SumInPlace(Arguments at) {
  return Sum(at[0].toTensor(), at[0].toTensor(), at[1], at[2], at[0].toTensor());
}

Tensor SumApart(Arguments at) {
  return Sum(at[0].toTensor(), at[0].toTensor(), at[1], at[2],
             at.size() > 3 ? at[3].toTensor() : Tensor());
}

Tensor SumCopy(Arguments at) {
  const Tensor& local = at[1].toTensor();
  CheckLike("the local input", local, at[0].toTensor());
  TORCH_CHECK_VALUE(local.numel() <= at[0].toTensor().numel(),
                    "symm: the local input must fit the symmetric buffer");
  return Sum(at[0].toTensor(), local, at[2], at[3], at.size() > 4 ? at[4].toTensor() : Tensor());
}

Tensor SumToRoot(Arguments at) {
  CheckSum(at[1]);
  const Operation operation(at[0].toTensor(), at[3].toStringRef());
  CheckShared(operation, at[0].toTensor());
  operation.Reduce("sum", at[2].toInt(), at[4].toTensor());
  return at[4].toTensor();
}

Tensor GatherInto(Arguments at) {
  const Tensor& input = at[0].toTensor();
  const Tensor& output = at[2].toTensor();
  const Operation operation(input, at[1].toStringRef());
  CheckShared(operation, output);
  TORCH_CHECK_VALUE(input.dim() > 0, "symm: the input needs a dimension to gather along");
  at::DimVector sizes(input.sizes());
  sizes[0] *= operation.group().size();
  CheckShape("the output", output, sizes);
  operation.AllGather(output);
  return output;
}

Tensor ScatterSums(Arguments at) {
  const Tensor& input = at[0].toTensor();
  const bool split_last_dim = at[2].toBool() && input.dim() > 0;
  const Operation operation(input, at[1].toStringRef());
  CheckShared(operation, input);
  const int64_t bytes = (split_last_dim ? input.size(-1) : input.numel()) * input.element_size();
  TORCH_CHECK_VALUE(bytes % (operation.group().size() * AlignmentOf(input)) == 0,
                    "symm: what is split must be divisible into aligned parts; "
                    "torch.ops.symm.reduce_scatter takes any");
  operation.ReduceScatter("sum", split_last_dim, at[3].toTensor());
  return at[3].toTensor();
}

// On the copy engines if the input is symmetric, and beside the current stream until wait_tensor.
template <typename Room, typename Launch>
Tensor Overlapped(const Tensor& given, const c10::IValue& group_name, Room room, Launch launch) {
  const Tensor input = Dense("the input", given);
  const bool symmetric = input.numel() > 0 && IsSymmetric(input);
  const Operation operation(input, group_name.toStringRef(),
                            symmetric ? Algorithm::kCopyEngine : Algorithm::kAuto);
  if (symmetric) operation.Share(input);
  const Tensor output = room(operation);
  if (input.is_cpu()) {
    launch(operation, output);
    return output;
  }
  MemoryGroup& group = operation.group();
  c10d::register_work(
      output, c10::make_intrusive<GpuWork>(c10d::OpType::UNKNOWN, group.domain(),
                                           group.side_stream(), Tensors{output}, Tensors{input},
                                           [&] { launch(operation, output); }));
  return output;
}

Tensor GatherQuietly(Arguments at) {
  return Overlapped(
      at[0].toTensor(), at[1], [](const Operation& operation) { return operation.Gathered(); },
      [](const Operation& operation, const Tensor& output) { operation.AllGather(output); });
}

Tensor ScatterQuietly(Arguments at) {
  const std::string_view op = at[1].toStringView();
  TORCH_CHECK_VALUE(op == "sum" || op == "avg", "symm: reduce_op must be sum or avg");
  return Overlapped(
      at[0].toTensor(), at[2],
      [](const Operation& operation) { return operation.Scattered(false); },
      [&](const Operation& operation, const Tensor& output) {
        operation.ReduceScatter(op, false, output);
      });
}

class Routed final : public c10::OperatorKernel {
 public:
  Routed(Route route, std::optional<c10::SafeKernelFunction> original)
      : route_(route), original_(std::move(original)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const size_t count = op.schema().arguments().size();
    try {
      Tensor result = route_(torch::jit::last(*stack, count));
      torch::jit::drop(*stack, count);
      stack->emplace_back(std::move(result));
      return;
    } catch (const c10::ValueError&) {
      if (!original_.has_value()) throw;
    } catch (const c10::TypeError&) {
      if (!original_.has_value()) throw;
    }
    original_.value().callBoxed(op, keys, stack);
  }

 private:
  const Route route_;
  const std::optional<c10::SafeKernelFunction> original_;
};

// torch warns of a kernel that replaces another, which is what the caller has asked for.
class Silence final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

void Install() {
  constexpr std::pair<const char*, Route> kRoutes[] = {
      {"one_shot_all_reduce", SumApart},
      {"one_shot_all_reduce_out", SumApart},
      {"one_shot_all_reduce_copy", SumCopy},
      {"one_shot_all_reduce_copy_out", SumCopy},
      {"two_shot_all_reduce_", SumInPlace},
      {"two_shot_all_reduce_out", SumApart},
      {"multimem_all_reduce_", SumInPlace},
      {"multimem_one_shot_all_reduce", SumApart},
      {"multimem_one_shot_all_reduce_out", SumApart},
      {"multimem_one_shot_reduce_out", SumToRoot},
      {"multimem_all_gather_out", GatherInto},
      {"reduce_scatter_out", ScatterSums},
      {"_low_contention_all_gather", GatherQuietly},
      {"_low_contention_reduce_scatter", ScatterQuietly}};
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    // Never destroyed, since that would take the routes away.
    auto* const library =
        new torch::Library(torch::Library::IMPL, "symm_mem", key, __FILE__, __LINE__);
    for (const auto& [name, route] : kRoutes) {
      const auto op =
          c10::Dispatcher::singleton().findSchema({std::string("symm_mem::") + name, ""});
      if (!op.has_value()) continue;
      std::optional<c10::SafeKernelFunction> original;
      if (op->hasKernelForDispatchKey(key))
        original.emplace(op->getComputedKernelForDispatchKey(key));
      library->impl(name, torch::CppFunction::makeFromBoxedFunctor(
                              std::make_unique<Routed>(route, std::move(original))));
    }
  }
}

}  // namespace
}  // namespace symm::shim::routes

void symm::shim::RouteTorchOps() {
  static std::once_flag routed;
  std::call_once(routed, routes::Install);
}

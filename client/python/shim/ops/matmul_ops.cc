// The ops of <symm/gemm.h>. The dimension that is gathered or scattered is moved to the front,
// which takes no copy of an input that torch's restride helpers have prepared.

#include <ATen/ATen.h>

#include "client/python/shim/ops/definition.h"
#include "client/python/shim/ops/operation.h"
#include "client/python/shim/runtime/work.h"

namespace symm::shim::ops {
namespace {

// A right-hand matrix, and what goes with it.
struct Factor {
  Tensor b;
  std::optional<Tensor> scale = {};
  std::optional<Tensor> bias = {};
  std::optional<Tensor> result_scale = {};
  std::optional<at::ScalarType> out_dtype = {};
  bool fast_accum = false;
};

symm_algorithm_t AlgorithmOf(Word schedule) {
  if (schedule == "auto") return SYMM_ALGORITHM_AUTO;
  if (schedule == "pipelined") return SYMM_ALGORITHM_COPY_ENGINE;
  if (schedule == "whole") return SYMM_ALGORITHM_ONE_SHOT;
  TORCH_CHECK_VALUE(schedule == "multicast",
                    "symm: schedule must be auto, pipelined, whole or multicast");
  return SYMM_ALGORITHM_MULTIMEM_ONE_SHOT;
}

// Builds one call, and keeps the tensors that it points to.
class Matmul {
 public:
  Matmul(const Tensor& a, int64_t dim, Name group, Word schedule)
      : given_(Checked(a, dim)),
        dim_(dim < 0 ? dim + a.dim() : dim),
        by_rows_(dim_ != a.dim() - 1),
        a_(Aligned(Moved(a), Alignment())),
        operation_(a_, group),
        call_{
            .a = operation_.OperandOf(a_),
            .rows = static_cast<uint64_t>(c10::multiply_integers(a.sizes().slice(0, a.dim() - 1))),
            .columns = static_cast<uint64_t>(a.size(-1)),
            .dtype = FloatType("A", a.scalar_type(), /*or_8_bits=*/true),
            .split = by_rows_ ? SYMM_SPLIT_ROWS : SYMM_SPLIT_COLUMNS,
            .algorithm = AlgorithmOf(schedule)} {}

  std::tuple<std::optional<Tensor>, Tensors> AllGather(const std::vector<Factor>& factors,
                                                       const std::optional<Tensor>& a_scale,
                                                       bool return_a) {
    at::DimVector whole(given_.sizes());
    whole[dim_] *= ranks();
    if (a_scale.has_value()) Scale(*a_scale, factors, whole, /*gathers=*/true);
    at::DimVector sizes(a_.sizes());
    if (by_rows_) sizes[0] *= ranks();
    Tensors outputs;
    for (const Factor& factor : factors)
      outputs.push_back(Restored(Add(factor, whole.back(), sizes, 1)));
    Tensor gathered;
    if (!by_rows_) sizes.insert(sizes.begin(), ranks());
    if (return_a) call_.gathered = (gathered = a_.new_empty(sizes)).data_ptr();
    Launch(Gemm::AllGatherWorkspace, &Gemm::AllGatherMatmul);
    if (!return_a) return {std::nullopt, std::move(outputs)};
    return {by_rows_ ? Restored(gathered) : gathered.movedim(0, -2).contiguous().flatten(-2),
            std::move(outputs)};
  }

  Tensor ReduceScatter(const Factor& factor, const std::optional<Tensor>& a_scale, Word op) {
    TORCH_CHECK_VALUE(op == "sum" || op == "avg", "symm: reduce_op must be sum or avg");
    call_.reduction = op == "sum" ? SYMM_SUM : SYMM_AVERAGE;
    if (a_scale.has_value()) Scale(*a_scale, {factor}, given_.sizes(), /*gathers=*/false);
    at::DimVector sizes(a_.sizes());
    TORCH_CHECK_VALUE(!by_rows_ || sizes[0] % ranks() == 0, "symm: dimension ", dim_, " of A, ",
                      sizes[0], ", must be divisible by the group's size, ", ranks());
    if (by_rows_) sizes[0] /= ranks();
    const Tensor output = Add(factor, a_.size(-1), sizes, by_rows_ ? 1 : ranks());
    Launch(Gemm::ReduceScatterWorkspace, &Gemm::MatmulReduceScatter);
    return Restored(output).contiguous();
  }

 private:
  static Tensor Checked(const Tensor& a, int64_t dim) {
    CheckPlace("A", a, a);
    TORCH_CHECK_VALUE(a.dim() >= 2, "symm: A has shape ", a.sizes(),
                      ": it needs 2 or more dimensions");
    TORCH_CHECK_VALUE(dim >= -a.dim() && dim < a.dim(), "symm: dimension ", dim,
                      " is out of range: use ", -a.dim(), " to ", a.dim() - 1);
    return a;
  }

  static Tensor Aligned(const Tensor& tensor, uintptr_t alignment) {
    const Tensor packed = Packed(tensor, tensor.scalar_type());
    return reinterpret_cast<uintptr_t>(packed.data_ptr()) % alignment == 0 ? packed
                                                                           : packed.clone();
  }

  int64_t ranks() const { return operation_.group().size(); }
  uintptr_t Alignment() const { return given_.element_size() == 1 ? 16 : 1; }
  Tensor Moved(const Tensor& tensor) const { return by_rows_ ? tensor.movedim(dim_, 0) : tensor; }
  Tensor Restored(const Tensor& tensor) const {
    return by_rows_ ? tensor.movedim(0, dim_) : tensor;
  }
  void* Keep(const Tensor& tensor) { return kept_.emplace_back(tensor).data_ptr(); }

  void Scale(const Tensor& scale, const std::vector<Factor>& factors, c10::IntArrayRef whole,
             bool gathers) {
    CheckScale("A_scale", scale, a_, scale.numel());
    const auto for_rows = [](c10::IntArrayRef sizes) {
      at::DimVector shape(sizes);
      shape.back() = 1;
      return shape;
    };
    const bool own = scale.sizes() == c10::IntArrayRef(for_rows(given_.sizes()));
    const auto is_single = [](const Factor& each) {
      return each.scale.has_value() && each.scale->numel() == 1;
    };
    if (scale.numel() == 1 && (std::ranges::all_of(factors, is_single) || !own)) {
      call_.scaling = SYMM_SCALE_TENSOR;
      call_.a_scale = static_cast<float*>(Keep(scale));
      return;
    }
    TORCH_CHECK_VALUE(
        own || scale.sizes() == c10::IntArrayRef(for_rows(whole)), "symm: A_scale has shape ",
        scale.sizes(), ": it must have one value, or shape ",
        c10::IntArrayRef(for_rows(given_.sizes())),
        gathers && by_rows_ ? c10::str(" or ", c10::IntArrayRef(for_rows(whole))) : "");
    call_.scaling = own && gathers ? SYMM_SCALE_SHARDED_ROWS : SYMM_SCALE_ROWS;
    call_.a_scale = static_cast<float*>(Keep(Aligned(Moved(scale), 1)));
  }

  // Takes B by rows or by columns as it lies, if it can.
  void Lay(const Tensor& b, symm_product_t& product) {
    const auto alignment = static_cast<int64_t>(Alignment());
    const auto lies_by_rows = [&](const Tensor& each) {
      return each.stride(1) == 1 && each.stride(0) >= each.size(1) && !each.is_neg() &&
             (each.stride(0) | reinterpret_cast<intptr_t>(each.data_ptr())) % alignment == 0;
    };
    const bool by_columns = alignment > 1 || !lies_by_rows(b);
    const Tensor rows = by_columns ? b.t() : b;
    const bool as_it_is = lies_by_rows(rows);
    product.b = Keep(as_it_is ? rows : Aligned(rows, alignment));
    product.b_stride = as_it_is ? rows.stride(0) : 0;
    product.flags |= by_columns ? SYMM_PRODUCT_COLUMN_MAJOR : 0;
  }

  // Gives the output: `sizes`, with one of B's `parts` in place of the last.
  Tensor Add(const Factor& factor, int64_t depth, at::DimVector sizes, int64_t parts) {
    const Tensor& b = factor.b;
    const bool scaled = call_.scaling != SYMM_SCALE_NONE;
    TORCH_CHECK_TYPE(scaled == (a_.element_size() == 1), "symm: A has dtype ", a_.scalar_type(),
                     ": the scaled ops take 8-bit floats, and the others do not");
    (scaled ? CheckPlace : CheckLike)("B", b, a_);
    TORCH_CHECK_VALUE(b.dim() == 2 && b.size(0) == depth, "symm: B has shape ", b.sizes(),
                      ": it must have [", depth, ", N]");
    const int64_t columns = b.size(1);
    TORCH_CHECK_VALUE(columns % parts == 0, "symm: B's columns, ", columns,
                      ", must be divisible by the group's size, ", parts);
    sizes.back() = columns / parts;
    Tensor output =
        at::empty(sizes, a_.options().dtype(factor.out_dtype.value_or(a_.scalar_type())));
    const bool tf32 =
        at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
        at::Float32Precision::TF32;
    symm_product_t product{
        .struct_size = sizeof(product),
        .columns = static_cast<uint64_t>(columns),
        .output = output.data_ptr(),
        .b_dtype = FloatType("B", b.scalar_type(), /*or_8_bits=*/true),
        .output_dtype = FloatType("out_dtype", output.scalar_type(), /*or_8_bits=*/true)};
    if (tf32) product.flags |= SYMM_PRODUCT_TF32;
    if (factor.fast_accum) product.flags |= SYMM_PRODUCT_FAST_ACCUMULATE;
    Lay(b, product);
    if (factor.scale.has_value()) {
      CheckScale("B_scale", *factor.scale, a_, call_.scaling == SYMM_SCALE_TENSOR ? 1 : columns);
      TORCH_CHECK_VALUE(factor.scale->dim() == 0 || factor.scale->size(-1) == factor.scale->numel(),
                        "symm: B_scale has shape ", factor.scale->sizes(), ": it must have [1, ",
                        columns, "]");
      product.b_scale =
          static_cast<float*>(Keep(Aligned(*factor.scale, factor.scale->numel() > 1 ? 16 : 1)));
    }
    if (factor.bias.has_value()) {
      CheckPlace("the bias", *factor.bias, a_);
      CheckShape("the bias", *factor.bias, {columns});
      const at::ScalarType dtype =
          output.element_size() == 2 ? output.scalar_type() : at::kBFloat16;
      TORCH_CHECK_TYPE(factor.bias->scalar_type() == dtype, "symm: the bias has dtype ",
                       factor.bias->scalar_type(), ": for this output it must have ", dtype);
      product.bias = Keep(Aligned(*factor.bias, 16));
    }
    if (factor.result_scale.has_value()) CheckScale("result_scale", *factor.result_scale, a_, 1);
    if (factor.result_scale.has_value() && output.element_size() == 1)
      product.output_scale = static_cast<float*>(Keep(*factor.result_scale));
    products_.push_back(product);
    return output;
  }

  template <typename Measure, typename Call>
  void Launch(Measure measure, Call call) {
    call_.products = products_.data();
    call_.product_count = static_cast<uint32_t>(products_.size());
    operation_.Run([&](const Group& group, Operand, symm_stream_t stream) {
      std::invoke(call, *operation_.group().ReserveWorkspace(measure(group, call_)), call_, stream);
    });
  }

  const Tensor given_;
  const int64_t dim_;
  const bool by_rows_;
  const Tensor a_;
  const Operation operation_;
  symm_matmul_t call_;
  std::vector<symm_product_t> products_;
  Tensors kept_;
};

std::tuple<std::optional<Tensor>, Tensors> GatherProducts(const Tensor& a, at::TensorList bs,
                                                          int64_t dim, Name group, bool return_a,
                                                          Word schedule) {
  std::vector<Factor> factors;
  for (const Tensor& b : bs) factors.push_back({b});
  return Matmul(a, dim, group, schedule).AllGather(factors, std::nullopt, return_a);
}

// Boxed, since a list of optional dtypes has no unboxed form.
void GatherScaledProducts(const c10::OperatorHandle& op, c10::Stack* stack) {
  const std::vector<c10::IValue> at = torch::jit::pop(*stack, op.schema().arguments().size());
  const auto bs = at[1].toListRef();
  const auto entry = [&](size_t list, size_t index) {
    if (at[list].isNone()) return c10::IValue();
    const auto entries = at[list].toListRef();
    TORCH_CHECK_VALUE(entries.size() == bs.size(), "symm: ", op.schema().arguments()[list].name(),
                      " has ", entries.size(), " entries: it must have ", bs.size(),
                      ", one for each B");
    return entries[index];
  };
  std::vector<Factor> factors;
  factors.reserve(bs.size());
  for (size_t i = 0; i < bs.size(); ++i) {
    factors.push_back({bs[i].toTensor(), entry(3, i).toTensor(), entry(6, i).toOptional<Tensor>(),
                       entry(7, i).toOptional<Tensor>(), entry(8, i).toOptional<at::ScalarType>(),
                       entry(9, i).toOptional<bool>().value_or(false)});
  }
  auto [gathered, outputs] =
      Matmul(at[0].toTensor(), at[4].toInt(), at[5].toStringRef(), at[11].toStringView())
          .AllGather(factors, at[2].toTensor(), at[10].toBool());
  torch::jit::push(*stack, std::move(gathered), std::move(outputs));
}

Tensor ScatterProduct(const Tensor& a, const Tensor& b, Word op, int64_t dim, Name group,
                      Word schedule) {
  return Matmul(a, dim, group, schedule).ReduceScatter({b}, std::nullopt, op);
}

Tensor ScatterScaledProduct(const Tensor& a, const Tensor& b, const Tensor& a_scale,
                            const Tensor& b_scale, Word op, int64_t dim, Name group,
                            const std::optional<Tensor>& bias,
                            const std::optional<Tensor>& result_scale,
                            std::optional<at::ScalarType> out_dtype, bool fast_accum,
                            Word schedule) {
  return Matmul(a, dim, group, schedule)
      .ReduceScatter({b, b_scale, bias, result_scale, out_dtype, fast_accum}, a_scale, op);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(symm, library) {  // NOLINT
  Define<GatherProducts>(
      library,
      "all_gather_matmul(Tensor A, Tensor[] Bs, int gather_dim, str group_name, *, "
      "bool return_A=True, str schedule='auto') -> (Tensor?, Tensor[])");
  DefineWith(library,
             "all_gather_scaled_matmul(Tensor A, Tensor[] Bs, Tensor A_scale, Tensor[] B_scales, "
             "int gather_dim, str group_name, Tensor?[]? biases=None, "
             "Tensor?[]? result_scales=None, ScalarType?[]? out_dtypes=None, "
             "bool[]? use_fast_accum=None, *, bool return_A=True, str schedule='auto') -> "
             "(Tensor?, Tensor[])",
             torch::CppFunction::makeFromBoxedFunction<GatherScaledProducts>);
  Define<ScatterProduct>(library,
                         "matmul_reduce_scatter(Tensor A, Tensor B, str reduce_op, "
                         "int scatter_dim, str group_name, *, str schedule='auto') -> Tensor");
  Define<ScatterScaledProduct>(
      library,
      "scaled_matmul_reduce_scatter(Tensor A, Tensor B, Tensor A_scale, Tensor B_scale, "
      "str reduce_op, int scatter_dim, str group_name, Tensor? bias=None, "
      "Tensor? result_scale=None, ScalarType? out_dtype=None, bool use_fast_accum=False, *, "
      "str schedule='auto') -> Tensor");
}

}  // namespace symm::shim::ops

#include "client/python/shim/runtime/elements.h"

#include <ATen/ATen.h>

namespace symm::shim {
namespace {

std::optional<DataType> NativeType(at::ScalarType dtype) {
  constexpr std::pair<at::ScalarType, DataType> kTypes[] = {
      {at::kFloat, DataType::kFloat32},
      {at::kBFloat16, DataType::kBfloat16},
      {at::kHalf, DataType::kFloat16},
      {at::kDouble, DataType::kFloat64},
      {at::kFloat8_e4m3fn, DataType::kFloat8E4M3},
      {at::kFloat8_e5m2, DataType::kFloat8E5M2},
      {at::kChar, DataType::kInt8},
      {at::kByte, DataType::kUint8},
      {at::kBool, DataType::kUint8},
      {at::kShort, DataType::kInt16},
      {at::kInt, DataType::kInt32},
      {at::kUInt32, DataType::kUint32},
      {at::kLong, DataType::kInt64},
      {at::kUInt64, DataType::kUint64}};
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == dtype) return ours;
  }
  return std::nullopt;
}

}  // namespace

Elements Moved(at::ScalarType dtype) {
  if (const auto type = NativeType(c10::toRealValueType(dtype)))
    return {dtype, *type, c10::isComplexType(dtype) ? 2U : 1U};
  return AsBytes(dtype);
}

Elements AsBytes(at::ScalarType dtype) {
  return {dtype, DataType::kUint8, c10::elementSize(dtype)};
}

Elements Reduced(at::ScalarType dtype, Reduction reduction) {
  using enum Reduction;
  TORCH_CHECK_VALUE(!c10::isComplexType(dtype) || reduction == kSum || reduction == kAverage,
                    "symm: complex tensors take only sums and averages");
  TORCH_CHECK_VALUE(reduction < kAnd || c10::isIntegralType(dtype, /*includeBool=*/true),
                    "symm: bitwise reductions take integers or bool, not ", dtype);
  if (dtype == at::kBool) {
    TORCH_CHECK_VALUE(reduction != kAverage, "symm: bool has no average: convert it to a float");
    if (reduction == kSum) reduction = kOr;
  } else if (dtype == at::kUInt16) {
    dtype = at::kInt;
  } else if (dtype == at::kFloat8_e4m3fnuz || dtype == at::kFloat8_e5m2fnuz) {
    dtype = at::kFloat;
  }
  TORCH_CHECK_VALUE(NativeType(c10::toRealValueType(dtype)).has_value(), "symm cannot reduce ",
                    dtype, ": convert it to an ordinary dtype");
  Elements elements = Moved(dtype);
  elements.reduction = reduction;
  return elements;
}

bool IsPacked(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

at::Tensor RoomFor(const at::Tensor& tensor, at::ScalarType dtype) {
  if (IsPacked(tensor) && tensor.scalar_type() == dtype) return tensor;
  return at::empty(tensor.sizes(), tensor.options().dtype(dtype));
}

at::Tensor Packed(const at::Tensor& tensor, at::ScalarType dtype) {
  at::Tensor packed = RoomFor(tensor, dtype);
  if (!packed.is_same(tensor)) packed.copy_(tensor);
  return packed;
}

at::Tensor Dense(const char* role, const at::Tensor& tensor) {
  CheckLike(role, tensor, tensor);
  return Packed(tensor, tensor.scalar_type());
}

void Unpack(const at::Tensor& tensor, const at::Tensor& packed) {
  if (!packed.is_same(tensor)) tensor.copy_(packed.view(tensor.sizes()));
}

at::Tensor Apart(const at::Tensor& input, const at::Tensor& output,
                 std::optional<int64_t> allowed) {
  const int64_t distance =
      reinterpret_cast<intptr_t>(input.data_ptr()) - reinterpret_cast<intptr_t>(output.data_ptr());
  const bool overlaps =
      std::cmp_less(distance, output.nbytes()) && std::cmp_less(-distance, input.nbytes());
  return overlaps && distance != allowed ? input.clone() : input;
}

symm_dtype_t FloatType(const char* role, at::ScalarType dtype, bool or_8_bits) {
  const DataType type = NativeType(dtype).value_or(DataType::kUint8);
  const bool has_8_bits = type == DataType::kFloat8E4M3 || type == DataType::kFloat8E5M2;
  TORCH_CHECK_TYPE(type <= DataType::kBfloat16 || (or_8_bits && has_8_bits), "symm: ", role, " is ",
                   dtype, ": use float32, float16",
                   or_8_bits ? ", bfloat16, float8_e4m3fn or float8_e5m2" : " or bfloat16");
  return detail::ToC(type);
}

void CheckShape(const char* role, const at::Tensor& tensor, c10::IntArrayRef sizes) {
  TORCH_CHECK_VALUE(tensor.sizes() == sizes, "symm: ", role, " has shape ", tensor.sizes(),
                    ": it must have ", sizes);
}

void CheckScale(const char* role, const at::Tensor& scale, const at::Tensor& model,
                int64_t values) {
  CheckPlace(role, scale, model);
  TORCH_CHECK_TYPE(scale.scalar_type() == at::kFloat, "symm: ", role, " has dtype ",
                   scale.scalar_type(), ": it must have Float");
  TORCH_CHECK_VALUE(scale.numel() == values, "symm: ", role, " has ", scale.numel(),
                    " values: it must have ", values);
}

void CheckPlace(const char* role, const at::Tensor& tensor, const at::Tensor& model) {
  TORCH_CHECK_VALUE(
      tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
      "symm: ", role, " must be an ordinary dense tensor: convert it first");
  TORCH_CHECK_VALUE(tensor.device() == model.device(), "symm: ", role, " is on ", tensor.device(),
                    ": move it to ", model.device(), ", where the call's other tensor is");
}

void CheckLike(const char* role, const at::Tensor& tensor, const at::Tensor& model) {
  CheckPlace(role, tensor, model);
  TORCH_CHECK_TYPE(tensor.scalar_type() == model.scalar_type(), "symm: ", role, " has dtype ",
                   tensor.scalar_type(), ": it must have ", model.scalar_type(),
                   ", as the call's other tensor has");
}

}  // namespace symm::shim

#include "client/python/shim/runtime/elements.h"

#include <ATen/ATen.h>

#include <symm/elements.hpp>

#include "client/python/shim/runtime/process.h"

namespace symm::shim {
namespace {

// Null for a dtype that can only be moved, as bytes.
const ElementType* TypeOf(at::ScalarType dtype) {
  static const auto kByDtype = [] {
    std::array<const ElementType*, c10::NumScalarTypes> types{};
    for (const auto& [name, theirs] : c10::getStringToDtypeMap()) {
      const ElementType* type = std::ranges::find(kElementTypes, name, &ElementType::name);
      if (type != std::end(kElementTypes)) types.at(static_cast<size_t>(theirs)) = type;
    }
    return types;
  }();
  return kByDtype[static_cast<size_t>(dtype)];
}

}  // namespace

Elements Moved(at::ScalarType dtype) {
  const ElementType* type = TypeOf(dtype);
  return type != nullptr ? Elements{dtype, type->carrier, type->carriers} : AsBytes(dtype);
}

Elements AsBytes(at::ScalarType dtype) {
  return {dtype, DataType::kUint8, c10::elementSize(dtype)};
}

Elements Reduced(at::ScalarType dtype, Reduction reduction) {
  if (dtype == at::kUInt16 && WantedInstead(*TypeOf(dtype), reduction) != nullptr) dtype = at::kInt;
  if (dtype == at::kFloat8_e4m3fnuz || dtype == at::kFloat8_e5m2fnuz) dtype = at::kFloat;
  const ElementType* type = TypeOf(dtype);
  TORCH_CHECK_VALUE(type != nullptr, "symm cannot reduce ", dtype,
                    ": convert it to an ordinary dtype");
  return {dtype, type->carrier, type->carriers,
          Translated([&] { return ReductionOfCarriers(*type, reduction); })};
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
  const DataType type =
      dtype == c10::toRealValueType(dtype) ? Moved(dtype).carrier : DataType::kUint8;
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

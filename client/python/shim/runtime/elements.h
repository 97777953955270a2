// torch's dtypes and layouts, as symm takes them.
#pragma once

#include <ATen/core/Tensor.h>

#include <symm/call_types.hpp>

namespace symm::shim {

// How elements travel or combine.
struct Elements {
  at::ScalarType dtype;  // That a tensor must have, which may be wider than the one asked for.
  DataType carrier;
  uint64_t carriers;  // To an element.
  Reduction reduction = Reduction::kSum;

  uint64_t Count(const at::Tensor& tensor) const { return tensor.numel() * carriers; }
};

Elements Moved(at::ScalarType dtype);
// For the process group, whose ranks may name different types for the same bytes, as with NCCL.
Elements AsBytes(at::ScalarType dtype);
// Refuses a reduction that means nothing for the type.
Elements Reduced(at::ScalarType dtype, Reduction reduction);

// Whether its bytes are its values, in order.
bool IsPacked(const at::Tensor& tensor);
// The tensor if it is packed and has that type, and otherwise a copy that is and has.
at::Tensor Packed(const at::Tensor& tensor, at::ScalarType dtype);
// Packed, after refusing a tensor that is not dense.
at::Tensor Dense(const char* role, const at::Tensor& tensor);
// As Packed, without copying the values.
at::Tensor RoomFor(const at::Tensor& tensor, at::ScalarType dtype);
// Copies back, if `packed` is a copy.
void Unpack(const at::Tensor& tensor, const at::Tensor& packed);
// A copy of the input if it overlaps the output other than at `allowed` bytes from its start, or
// else the input. symm's own copy would not come from torch's cache, which may hold all the memory.
at::Tensor Apart(const at::Tensor& input, const at::Tensor& output, std::optional<int64_t> allowed);

// Refuses any type but float32, float16 and bfloat16.
symm_dtype_t FloatType(const char* role, at::ScalarType dtype, bool or_8_bits);
void CheckShape(const char* role, const at::Tensor& tensor, c10::IntArrayRef sizes);
// Refuses unless it has that many float32 values, on the device of `model`.
void CheckScale(const char* role, const at::Tensor& scale, const at::Tensor& model, int64_t values);
// Refuses unless `tensor` is dense, and on the device of `model`.
void CheckPlace(const char* role, const at::Tensor& tensor, const at::Tensor& model);
// The same, and unless it has its dtype.
void CheckLike(const char* role, const at::Tensor& tensor, const at::Tensor& model);

}  // namespace symm::shim

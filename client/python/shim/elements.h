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
// Refuses a reduction that means nothing for the type.
Elements Reduced(at::ScalarType dtype, Reduction reduction);

// Whether its bytes are its values, in order.
bool IsPacked(const at::Tensor& tensor);
// The tensor if it is packed and has that type, and otherwise a copy that is and has.
at::Tensor Packed(const at::Tensor& tensor, at::ScalarType dtype);
// The same, without copying the values.
at::Tensor RoomFor(const at::Tensor& tensor, at::ScalarType dtype);
// Copies back, if `packed` is a copy.
void Unpack(const at::Tensor& tensor, const at::Tensor& packed);

// Refuses unless `tensor` is dense, and has the dtype and device of `model`.
void CheckLike(const char* role, const at::Tensor& tensor, const at::Tensor& model);

}  // namespace symm::shim

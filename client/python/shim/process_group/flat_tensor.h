#pragma once

#include <ATen/ATen.h>

#include "client/python/shim/runtime/elements.h"
#include "client/python/shim/runtime/work.h"

namespace symm::shim {

// A list of tensors, end to end in one.
class FlatTensor {
 public:
  // With `filled`, it starts as a copy of the parts.
  FlatTensor(const Tensors& parts, const Elements& elements, bool filled) : parts_(parts) {
    int64_t total = 0;
    for (const at::Tensor& part : parts) {
      total += part.numel();
      counts_.push_back(elements.Count(part));
    }
    whole_ = at::empty({total}, parts.front().options().dtype(elements.dtype));
    if (filled) ForEach([](const at::Tensor& part, const at::Tensor& slice) { slice.copy_(part); });
  }

  const at::Tensor& whole() const { return whole_; }
  Operand data() const { return whole_.data_ptr(); }
  Parts counts() const { return {counts_}; }
  bool even() const { return std::ranges::count(counts_, counts_[0]) == std::ssize(counts_); }
  void CopyOut() const {
    ForEach([](const at::Tensor& part, const at::Tensor& slice) { part.copy_(slice); });
  }

 private:
  template <typename Visit>
  void ForEach(Visit visit) const {
    int64_t at = 0;
    for (const at::Tensor& part : parts_) {
      visit(part, whole_.narrow(0, at, part.numel()).view(part.sizes()));
      at += part.numel();
    }
  }

  const Tensors& parts_;
  std::vector<uint64_t> counts_;
  at::Tensor whole_;
};

}  // namespace symm::shim

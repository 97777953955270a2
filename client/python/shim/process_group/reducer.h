#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "client/python/shim/failure/failure_domain.h"
#include "client/python/shim/runtime/elements.h"

namespace symm::shim {

// A reduction of torch's. A factor may differ between ranks, so it is applied first, locally.
class Reducer {
 public:
  Reducer(const c10d::ReduceOp& op, at::ScalarType dtype);

  const Elements& operator*() const { return elements_; }
  const Elements* operator->() const { return &elements_; }
  // Packed and scaled. It is `tensor` itself if nothing had to change, or if that `may_change`.
  at::Tensor Input(const at::Tensor& tensor, bool may_change) const;

 private:
  Elements elements_;
  c10::intrusive_ptr<c10d::NCCLPreMulSumSupplement> factor_;
};

// Gathers every rank's entries and adds them up, as gloo does. It waits for their number.
void AllReduceSparse(FailureDomain& domain, const Group& group, symm_stream_t stream,
                     const Reducer& reducer, const at::Tensor& tensor);

}  // namespace symm::shim

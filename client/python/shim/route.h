#pragma once

#include "client/python/shim/elements.h"
#include "client/python/shim/process.h"

namespace symm::shim {

// How a process group makes the three collectives that may go in stages. This one's ranks are all
// in `group`. The tensors are packed, and overlap only where symm's in-place forms do.
class Route {
 public:
  virtual ~Route() = default;

  virtual void AllReduce(const Group& group, symm_stream_t stream, const Elements& elements,
                         const at::Tensor& tensor) {
    group.AllReduce(tensor.data_ptr(), tensor.data_ptr(), elements.Count(tensor), elements.carrier,
                    elements.reduction, stream);
  }
  virtual void AllGather(const Group& group, symm_stream_t stream, const Elements& elements,
                         const at::Tensor& from, const at::Tensor& to) {
    symm::AllGather(group, from.data_ptr(), to.data_ptr(), elements.Count(from), elements.carrier,
                    stream);
  }
  virtual void ReduceScatter(const Group& group, symm_stream_t stream, const Elements& elements,
                             const at::Tensor& from, const at::Tensor& to) {
    symm::ReduceScatter(group, from.data_ptr(), to.data_ptr(), elements.Count(to), elements.carrier,
                        elements.reduction, stream);
  }
  // Follows a barrier of `group`, on the host.
  virtual void FinishBarrier(const Group& /*group*/) {}
};

}  // namespace symm::shim

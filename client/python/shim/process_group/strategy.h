#pragma once

#include <torch/csrc/autograd/graph_task.h>

#include "client/python/shim/runtime/elements.h"
#include "client/python/shim/runtime/process.h"

namespace symm::shim {

// An asynchronous call in a backward pass runs beside the rest of that pass. Elsewhere its caller
// usually waits at once, as tensor parallelism does.
inline CallOptions HowToRun(bool async) {
  return {.overlaps = async && torch::autograd::get_current_graph_task_id() != -1};
}

class Strategy;

// What a collective runs with.
struct CallContext {
  const Group& group;
  symm_stream_t stream;
  CallOptions how;
  Strategy& strategy;
};

// How a process group makes the three collectives that may go in stages. This one's ranks are all
// in the call's group. The tensors are packed, and overlap only where symm's in-place forms do.
class Strategy {
 public:
  virtual ~Strategy() = default;

  virtual void AllReduce(const CallContext& call, const Elements& elements,
                         const at::Tensor& tensor) {
    call.group.AllReduce(tensor.data_ptr(), tensor.data_ptr(), elements.Count(tensor),
                         elements.carrier, elements.reduction, call.stream, call.how);
  }
  virtual void AllGather(const CallContext& call, const Elements& elements, const at::Tensor& from,
                         const at::Tensor& to) {
    symm::AllGather(call.group, from.data_ptr(), to.data_ptr(), elements.Count(from),
                    elements.carrier, call.stream, call.how);
  }
  virtual void ReduceScatter(const CallContext& call, const Elements& elements,
                             const at::Tensor& from, const at::Tensor& to) {
    symm::ReduceScatter(call.group, from.data_ptr(), to.data_ptr(), elements.Count(to),
                        elements.carrier, elements.reduction, call.stream, call.how);
  }
  // Follows a barrier of `group`, on the host.
  virtual void FinishBarrier(const Group& /*group*/) {}
};

}  // namespace symm::shim

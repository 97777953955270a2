// A process group's call, and what it returns if it is asynchronous.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "client/python/shim/runtime/process.h"

namespace symm::shim {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// One call of a process group.
struct ProcessGroupCall {
  c10d::OpType type;
  c10::Device device;
  Tensors outputs;
  Tensors inputs;
  bool async;
  milliseconds timeout;  // On the CPU, if it is positive.
  // Runs with the call's stream as the current one, and below autograd.
  std::function<void(const Group&, symm_stream_t)> launch;
};

WorkPtr AllOf(std::vector<WorkPtr> works);
// What AllOf was given, if that was several. Otherwise none.
std::vector<WorkPtr> PartsOf(const WorkPtr& work);

// Of tensors on those devices.
c10::intrusive_ptr<c10::ivalue::Future> NewFuture(std::vector<c10::Device> devices);

}  // namespace symm::shim

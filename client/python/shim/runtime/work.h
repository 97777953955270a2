// What an asynchronous call returns.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "client/python/shim/runtime/process.h"

namespace symm::shim {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

WorkPtr AllOf(std::vector<WorkPtr> works);
// What AllOf was given, if that was several. Otherwise none.
std::vector<WorkPtr> PartsOf(const WorkPtr& work);

// Of tensors on those devices.
c10::intrusive_ptr<c10::ivalue::Future> NewFuture(std::vector<c10::Device> devices);

}  // namespace symm::shim

// The symmetric-memory backend "SYMM".
#pragma once

#include "client/python/shim/symmetric_memory/handle.h"
#include "client/python/shim/symmetric_memory/known_groups.h"

namespace symm::shim {

// For the CPU it takes effect at once, since torch has no other. For CUDA, set_backend selects it.
void RegisterAllocators();

// The window of the tensor's storage, or null if that is not symm's memory. With `share`, makes the
// rendezvous if it has not been made; without, gives null in that case too.
std::shared_ptr<SharedWindow> WindowOf(const at::Tensor& tensor,
                                       const std::shared_ptr<MemoryGroup>& group, bool share);
bool IsSymmetric(const at::Tensor& tensor);

// Tensors let go of their windows in that group.
void ForgetWindows(const MemoryGroup& group);

}  // namespace symm::shim

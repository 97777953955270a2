#pragma once

#include "client/python/shim/process_group/backend.h"

namespace symm::shim {

// The backend of a group with ranks on several nodes. What a hierarchy does not do, it passes to
// gloo or NCCL over all the ranks. `layout` is even.
c10::intrusive_ptr<Backend> OpenSpanningBackend(const c10::intrusive_ptr<c10d::Store>& store,
                                                const NodeLayout& layout, const Options& options);

}  // namespace symm::shim

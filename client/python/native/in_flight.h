// Keeps the arrays of calls alive until their streams have passed them. It needs the GIL.
#pragma once

#include <memory>
#include <symm/core.hpp>
#include <vector>

namespace symm::python {

using Held = std::vector<std::shared_ptr<const void>>;

// Takes `held`, unless the stream is being captured, when it gives false.
bool HoldUntilPassed(Held& held, int device, symm_stream_t stream);
void DropPassed();

}  // namespace symm::python

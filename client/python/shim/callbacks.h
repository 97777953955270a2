// Threads for futures' callbacks. One may wait for another collective, so it cannot run on the
// thread that performs those, nor hold up the next callback.
#pragma once

#include <functional>

#include "client/python/shim/process.h"

namespace symm::shim {

// On an idle thread, or else a new one.
void RunCallbacks(std::function<void()> task);
// Waits up to `grace` for those under way.
void AwaitCallbacks(milliseconds grace);

}  // namespace symm::shim

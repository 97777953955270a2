// Waiting in a way that Ctrl-C can end. Python runs signal handlers only on its main thread, and
// only when asked, so that thread never blocks for long.
#pragma once

#include <c10/util/FunctionRef.h>
#include <pybind11/pybind11.h>

#include "client/python/common/thread_pool.h"
#include "client/python/shim/runtime/process.h"

namespace symm::shim {

// What a signal handler has raised.
using Interruption = pybind11::error_already_set;

using python::OnMainThread;

// Takes the GIL, and may throw an Interruption.
void RunSignalHandlers();

// Counts the time in which the process runs. Read it several times a second.
class Stopwatch {
 public:
  microseconds Elapsed();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::duration elapsed_{0};
};

// Waits between two looks, given how long the wait has lasted.
using Rest = std::function<void(microseconds waited)>;
// Spins at first, and later sleeps for up to a millisecond.
void BackOff(microseconds waited);

// Returns once `done` does so with true. Holds no GIL meanwhile. It may throw an Interruption if it
// `heeds_signals`, which a destructor must not.
void Poll(c10::function_ref<bool()> done, const Rest& rest = BackOff, bool heeds_signals = true);

}  // namespace symm::shim

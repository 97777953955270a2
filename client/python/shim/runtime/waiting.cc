#include "client/python/shim/runtime/waiting.h"

#include <thread>

#include "client/python/shim/failure/registry.h"

namespace symm::shim {

// The wait may have released a failed call. A program that catches the interrupt, say to save its
// state, would then read that call's output, so the failure is raised from the interrupt.
void RunSignalHandlers() {
  const pybind11::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() == 0) return;
  Interruption interruption;
  const std::string unheard = FailureDomain::InternalScope::active() ? "" : TakeAllUnheard();
  if (unheard.empty()) throw std::move(interruption);
  const auto type = pybind11::module_::import("torch.distributed").attr("DistBackendError");
  pybind11::raise_from(interruption, type.ptr(), c10::str(kEarlierFailure, unheard).c_str());
  throw Interruption();
}

void Poll(c10::function_ref<bool()> done, const Rest& rest, bool heeds_signals) {
  const WithoutGil released;
  Stopwatch watch;
  for (microseconds heeded(0); !done();) {
    const microseconds waited = watch.Elapsed();
    if (heeds_signals && OnMainThread() && waited - heeded >= python::kSignalInterval) {
      heeded = waited;
      RunSignalHandlers();
    }
    rest(waited);
  }
}

// A longer gap between two readings means that the process was suspended.
microseconds Stopwatch::Elapsed() {
  constexpr std::chrono::steady_clock::duration kLongestGap = milliseconds(250);
  const auto now = std::chrono::steady_clock::now();
  elapsed_ += std::min(now - std::exchange(last_, now), kLongestGap);
  return std::chrono::duration_cast<microseconds>(elapsed_);
}

void BackOff(microseconds waited) {
  if (waited < milliseconds(2)) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<microseconds>(waited / 32, milliseconds(1)));
}

}  // namespace symm::shim

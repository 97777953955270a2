// Python runs signal handlers only on its main thread, between bytecodes or when asked. So a call
// from that thread goes to the pool, and the main thread keeps asking.

#include "client/python/native/blocking.h"

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <future>
#include <system_error>

#include "client/python/common/thread_pool.h"

namespace symm::python {
namespace {

constexpr std::chrono::milliseconds kSignalInterval(20);

// Without a thread, it is better to be deaf to signals than to leave the other ranks waiting.
bool TryInPool(std::function<void()> task) {
  try {
    RunInPool(std::move(task));
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace

void Block(std::function<void()> work, const std::function<void()>& cancel) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
  std::future<void> done = task->get_future();
  if (gettid() != getpid() || !TryInPool([task] { (*task)(); })) {
    const WithoutGil released;
    (*task)();
  }
  const auto ends_soon = [&] {
    const WithoutGil released;
    return done.wait_for(kSignalInterval) == std::future_status::ready;
  };
  while (!ends_soon()) {
    if (PyErr_CheckSignals() == 0) continue;
    if (cancel) {
      const WithoutGil released;
      cancel();
      done.wait();
    }
    throw nanobind::python_error();
  }
  done.get();
}

}  // namespace symm::python

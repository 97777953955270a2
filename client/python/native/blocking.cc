// Python runs signal handlers only on its main thread, between bytecodes or when asked. So a call
// from that thread goes to a helper, and the main thread keeps asking.

#include "client/python/native/blocking.h"

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <condition_variable>
#include <future>
#include <mutex>
#include <system_error>
#include <thread>

namespace symm::python {
namespace {

constexpr std::chrono::milliseconds kSignalInterval(20);

// Its thread ends after the task that is running when it is destroyed.
class Helper {
 public:
  Helper() { std::thread(Serve, inbox_).detach(); }
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() {
    const std::scoped_lock lock(inbox_->mutex);
    inbox_->dismissed = true;
    inbox_->changed.notify_one();
  }

  std::future<void> Start(std::function<void()> work) {
    const std::scoped_lock lock(inbox_->mutex);
    inbox_->task = std::packaged_task<void()>(std::move(work));
    inbox_->changed.notify_one();
    return inbox_->task.get_future();
  }

 private:
  struct Inbox {
    std::mutex mutex;
    std::condition_variable changed;
    std::packaged_task<void()> task;
    bool dismissed = false;
  };

  static void Serve(const std::shared_ptr<Inbox>& inbox) {
    while (true) {
      std::unique_lock lock(inbox->mutex);
      inbox->changed.wait(lock, [&] { return inbox->task.valid() || inbox->dismissed; });
      if (!inbox->task.valid()) return;
      std::packaged_task<void()> task = std::exchange(inbox->task, {});
      lock.unlock();
      task();
    }
  }

  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

// Null while it is in use, since a signal handler may call symm too. Guarded by the GIL.
Helper* idle_helper = nullptr;
pid_t idle_helper_pid = 0;

// Null if no thread can be started.
std::unique_ptr<Helper> TakeHelper() {
  Helper* const helper = std::exchange(idle_helper, nullptr);
  // A forked child has the object, but not its thread.
  if (helper != nullptr && idle_helper_pid == getpid()) return std::unique_ptr<Helper>(helper);
  try {
    return std::make_unique<Helper>();
  } catch (const std::system_error&) {
    return nullptr;
  }
}

void ReturnHelper(std::unique_ptr<Helper> helper) {
  if (idle_helper == nullptr) idle_helper = helper.release();
  idle_helper_pid = getpid();
}

}  // namespace

void Block(std::function<void()> work, const std::function<void()>& cancel) {
  // Without a helper, it is better to be deaf to signals than to leave the other ranks waiting.
  std::unique_ptr<Helper> helper = gettid() == getpid() ? TakeHelper() : nullptr;
  if (helper == nullptr) {
    const WithoutGil released;
    work();
    return;
  }
  std::future<void> done = helper->Start(std::move(work));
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
  ReturnHelper(std::move(helper));
  done.get();
}

}  // namespace symm::python

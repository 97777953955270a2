#include "client/src/device/host_stream.h"

#include <thread>
#include <utility>

namespace symm::client {

HostStream::HostStream() {
  std::thread([shared = shared_] { Work(*shared); }).detach();
}

HostStream::~HostStream() {
  const MutexLock lock(shared_->mutex);
  shared_->closed = true;
  shared_->changed.notify_one();
}

void HostStream::Enqueue(std::function<void()> task) {
  const MutexLock lock(shared_->mutex);
  shared_->last.end =
      shared_->tasks.emplace_back(std::move(task), std::promise<void>()).second.get_future();
  shared_->changed.notify_one();
}

Milestone HostStream::End() const {
  const MutexLock lock(shared_->mutex);
  return shared_->last;
}

void HostStream::Work(Shared& shared) {
  MutexLock lock(shared.mutex);
  while (true) {
    shared.changed.wait(
        lock, [&]() SYMM_REQUIRES(shared.mutex) { return shared.closed || !shared.tasks.empty(); });
    if (shared.tasks.empty()) return;
    auto [task, done] = std::move(shared.tasks.front());
    shared.tasks.pop_front();
    lock.Unlock();
    std::exchange(task, nullptr)();
    done.set_value();
    lock.Lock();
  }
}

}  // namespace symm::client

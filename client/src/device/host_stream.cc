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
  shared_->tasks.push_back(std::move(task));
  ++shared_->enqueued;
  shared_->changed.notify_one();
}

Milestone HostStream::End() const {
  const MutexLock lock(shared_->mutex);
  return {{shared_, &shared_->progress}, shared_->enqueued};
}

void HostStream::Work(Shared& shared) {
  MutexLock lock(shared.mutex);
  while (true) {
    shared.changed.wait(
        lock, [&]() SYMM_REQUIRES(shared.mutex) { return shared.closed || !shared.tasks.empty(); });
    if (shared.tasks.empty()) return;
    std::function<void()> task = std::move(shared.tasks.front());
    shared.tasks.pop_front();
    lock.Unlock();
    std::exchange(task, nullptr)();
    shared.progress.Advance();
    lock.Lock();
  }
}

}  // namespace symm::client

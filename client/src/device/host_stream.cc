#include "client/src/device/host_stream.h"

#include <thread>
#include <utility>

namespace symm::client {

HostStream::HostStream() {
  std::thread([shared = shared_] { Work(*shared); }).detach();
}

HostStream::~HostStream() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->closed = true;
  shared_->changed.notify_one();
}

void HostStream::Enqueue(std::function<void()> task) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->tasks.push_back(std::move(task));
  ++shared_->enqueued;
  shared_->changed.notify_one();
}

Milestone HostStream::End() const {
  const std::scoped_lock lock(shared_->mutex);
  return {{shared_, &shared_->progress}, shared_->enqueued};
}

void HostStream::Work(Shared& shared) {
  std::unique_lock lock(shared.mutex);
  while (true) {
    shared.changed.wait(lock, [&] { return shared.closed || !shared.tasks.empty(); });
    if (shared.tasks.empty()) return;
    std::function<void()> task = std::move(shared.tasks.front());
    shared.tasks.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    shared.progress.Advance();
    lock.lock();
  }
}

}  // namespace symm::client

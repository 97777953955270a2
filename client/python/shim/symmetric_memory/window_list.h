#pragma once

#include "client/python/shim/symmetric_memory/handle.h"

namespace symm::shim {

// The windows that are still in use, by tensors or by handles. Thread-safe.
class WindowList {
 public:
  using Listener = std::function<void(const MemoryGroup&)>;

  void Add(const std::shared_ptr<SharedWindow>& window) {
    MutexLock lock(mutex_);
    std::erase_if(windows_, [](const auto& each) { return each.expired(); });
    windows_.push_back(window);
    const Listener listener = listener_;
    lock.Unlock();
    if (listener != nullptr) listener(*window->group);
  }

  std::vector<std::shared_ptr<SharedWindow>> Of(const MemoryGroup& group) {
    std::vector<std::shared_ptr<SharedWindow>> found;
    MutexLock lock(mutex_);
    found.reserve(windows_.size());
    for (const auto& each : windows_) found.push_back(each.lock());
    lock.Unlock();  // Dropping a window may release it.
    std::erase_if(found, [&](const auto& each) { return !each || each->group.get() != &group; });
    return found;
  }

  // It is called after each new rendezvous, and copied without the GIL.
  void Listen(Listener listener) {
    const MutexLock lock(mutex_);
    listener_ = std::move(listener);
  }

 private:
  Mutex mutex_;
  std::vector<std::weak_ptr<SharedWindow>> windows_ SYMM_GUARDED_BY(mutex_);
  Listener listener_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::shim

#include "daemon/multicast/allocator.h"

#include <thread>

#include "daemon/multicast/driver_object.h"

namespace symm::daemon {

absl::Status MulticastAllocator::Make(const MulticastOrder& order, const Delivery& deliver) {
  constexpr auto kCode = absl::StatusCode::kResourceExhausted;
  const MutexLock lock(mutex_);
  if (slots_ == 0) return Error(kCode, "symmd runs with --multicast-slots 0");
  if (used_ >= slots_) {
    return Error(kCode,
                 "all %d of symmd's multicast slots are in use; end a group or window that has "
                 "one, or raise --multicast-slots",
                 slots_);
  }
  try {
    if (!started_) std::thread(&MulticastAllocator::Work, shared_from_this()).detach();
    started_ = true;
  } catch (const std::system_error& error) {
    return Error(kCode, "symmd cannot start its thread for multicast: %s", error.what());
  }
  ++used_;
  tasks_.emplace_back([this, order, deliver] {
    MulticastResult result = CreateDriverObject(order);
    if (result.ok()) {
      result = WithSlot(*std::move(result));
    } else {
      --used_;
      result = Annotate(result.status(), "symmd could not create the multicast object");
    }
    const MutexLock delivering(delivery_mutex_);
    if (!closed_) deliver(result);
  });
  changed_.notify_one();
  return absl::OkStatus();
}

std::shared_ptr<const MulticastObject> MulticastAllocator::Count() {
  const MutexLock lock(mutex_);
  ++used_;
  return WithSlot(std::make_shared<MulticastObject>());
}

void MulticastAllocator::Close() {
  const MutexLock delivering(delivery_mutex_);
  closed_ = true;
}

// The slot is free at once: whoever takes it next is behind the object's end in the queue. Until
// the thread has started, no object is the driver's.
std::shared_ptr<const MulticastObject> MulticastAllocator::WithSlot(
    std::shared_ptr<const MulticastObject> object) {
  const MulticastObject* shared = object.get();
  return {shared, [self = shared_from_this(), object = std::move(object)](const void*) mutable {
            const MutexLock lock(self->mutex_);
            --self->used_;
            if (self->started_)
              self->tasks_.emplace_back([owned = std::move(object)]() mutable { owned.reset(); });
            self->changed_.notify_one();
          }};
}

// Once closed it stays, idle: tearing driver objects down while the process exits is not safe.
void MulticastAllocator::Work() {
  MutexLock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&]() SYMM_REQUIRES(mutex_) { return !closed_ && !tasks_.empty(); });
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.Unlock();
    task();
    lock.Lock();
  }
}

}  // namespace symm::daemon

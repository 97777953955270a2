#include "daemon/multicast/allocator.h"

#include <condition_variable>
#include <deque>
#include <thread>

#include "daemon/multicast/driver_object.h"
#include "platform/mutex.h"

namespace symm::daemon {

class MulticastAllocator::Worker : public std::enable_shared_from_this<Worker> {
 public:
  absl::Status Accept(uint32_t slots, const MulticastOrder& order, const Delivery& deliver) {
    constexpr auto kCode = absl::StatusCode::kResourceExhausted;
    const MutexLock lock(mutex_);
    if (slots == 0) return Error(kCode, "symmd runs with --multicast-slots 0");
    if (used_ >= slots) {
      return Error(kCode,
                   "all %d of symmd's multicast slots are in use; end a group or window that has "
                   "one, or raise --multicast-slots",
                   slots);
    }
    try {
      if (!started_) std::thread([self = shared_from_this()] { self->Work(); }).detach();
      started_ = true;
    } catch (const std::system_error& error) {
      return Error(kCode, "symmd cannot start its thread for multicast: %s", error.what());
    }
    ++used_;
    Enqueue([this, order, deliver] {
      const MulticastResult result = Create(order);
      const MutexLock delivering(delivery_mutex_);
      if (!closed()) deliver(result);
    });
    return absl::OkStatus();
  }

  std::shared_ptr<const MulticastObject> Count() {
    const MutexLock lock(mutex_);
    ++used_;
    return {new MulticastObject, [self = shared_from_this()](const MulticastObject* object) {
              delete object;
              self->Discard(nullptr);
            }};
  }

  void Close() {
    const MutexLock delivering(delivery_mutex_);
    const MutexLock lock(mutex_);
    closed_ = true;
  }

  uint32_t used() const {
    const MutexLock lock(mutex_);
    return used_;
  }

 private:
  MulticastResult Create(const MulticastOrder& order) {
    absl::StatusOr<std::unique_ptr<DriverObject>> made = DriverObject::Create(order);
    if (!made.ok()) {
      Discard(nullptr);
      return Annotate(made.status(), "symmd could not create the multicast object");
    }
    std::shared_ptr<DriverObject> object = *std::move(made);
    const MulticastObject* shared = &object->shared();
    return std::shared_ptr<const MulticastObject>(
        shared, [self = shared_from_this(), object = std::move(object)](const void*) mutable {
          self->Discard(std::move(object));
        });
  }

  // The slot is free at once: whoever takes it next is behind this in the queue.
  void Discard(std::shared_ptr<DriverObject> object) {
    const MutexLock lock(mutex_);
    --used_;
    if (object != nullptr) Enqueue([object = std::move(object)]() mutable { object.reset(); });
  }

  void Enqueue(std::function<void()> task) SYMM_REQUIRES(mutex_) {
    tasks_.push_back(std::move(task));
    changed_.notify_one();
  }

  // Once closed it stays, idle: tearing driver objects down while the process exits is not safe.
  [[noreturn]] void Work() {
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

  bool closed() const {
    const MutexLock lock(mutex_);
    return closed_;
  }

  Mutex delivery_mutex_;  // Held while delivering, so that Close waits for that.
  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_ SYMM_GUARDED_BY(mutex_);
  uint32_t used_ SYMM_GUARDED_BY(mutex_) = 0;
  bool started_ SYMM_GUARDED_BY(mutex_) = false;
  bool closed_ SYMM_GUARDED_BY(mutex_) = false;
};

MulticastAllocator::MulticastAllocator(uint32_t slots)
    : slots_(slots), worker_(std::make_shared<Worker>()) {}

void MulticastAllocator::Make(const MulticastOrder& order, const Delivery& deliver) {
  if (const absl::Status refusal = worker_->Accept(slots_, order, deliver); !refusal.ok())
    deliver(refusal);
}

std::shared_ptr<const MulticastObject> MulticastAllocator::Count() { return worker_->Count(); }

void MulticastAllocator::Close() { worker_->Close(); }

uint32_t MulticastAllocator::slots_used() const { return worker_->used(); }

}  // namespace symm::daemon

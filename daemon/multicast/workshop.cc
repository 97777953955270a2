#include "daemon/multicast/workshop.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "daemon/multicast/driver_object.h"

namespace symm::daemon {

class MulticastWorkshop::Bench : public std::enable_shared_from_this<Bench> {
 public:
  bool Accept(uint32_t slots, const MulticastOrder& order, const Delivery& deliver) {
    const std::scoped_lock lock(mutex_);
    if (used_ >= slots) return false;
    ++used_;
    Enqueue([this, order, deliver] {
      const MulticastResult result = Create(order);
      const std::scoped_lock delivering(delivery_mutex_);
      if (!closed()) deliver(result);
    });
    return true;
  }

  std::shared_ptr<const MulticastObject> Count() {
    const std::scoped_lock lock(mutex_);
    ++used_;
    return {new MulticastObject, [self = shared_from_this()](const MulticastObject* object) {
              delete object;
              self->Discard(nullptr);
            }};
  }

  void Close() {
    const std::scoped_lock lock(delivery_mutex_, mutex_);
    closed_ = true;
  }

  uint32_t used() const {
    const std::scoped_lock lock(mutex_);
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
    const std::scoped_lock lock(mutex_);
    --used_;
    Enqueue([object = std::move(object)]() mutable { object.reset(); });
  }

  // The caller holds the lock.
  void Enqueue(std::function<void()> task) {
    tasks_.push_back(std::move(task));
    changed_.notify_one();
    if (!std::exchange(started_, true)) {
      std::thread([self = shared_from_this()] { self->Work(); }).detach();
    }
  }

  // Once closed it stays, idle: tearing driver objects down while the process exits is not safe.
  [[noreturn]] void Work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !closed_ && !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  bool closed() const {
    const std::scoped_lock lock(mutex_);
    return closed_;
  }

  std::mutex delivery_mutex_;  // Held while delivering, so that Close waits for that.
  mutable std::mutex mutex_;   // Guards the rest.
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  uint32_t used_ = 0;
  bool started_ = false;
  bool closed_ = false;
};

MulticastWorkshop::MulticastWorkshop(uint32_t slots)
    : slots_(slots), bench_(std::make_shared<Bench>()) {}

void MulticastWorkshop::Make(const MulticastOrder& order, const Delivery& deliver) {
  if (bench_->Accept(slots_, order, deliver)) return;
  deliver(absl::ResourceExhaustedError(
      slots_ == 0 ? "symmd runs with --multicast-slots 0"
                  : absl::StrFormat("all %d of symmd's multicast slots are in use; end a group or "
                                    "window that has one, or raise --multicast-slots",
                                    slots_)));
}

std::shared_ptr<const MulticastObject> MulticastWorkshop::Count() { return bench_->Count(); }

void MulticastWorkshop::Close() { bench_->Close(); }

uint32_t MulticastWorkshop::slots_used() const { return bench_->used(); }

}  // namespace symm::daemon

#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "platform/mutex.h"
#include "platform/status.h"

namespace symm {

// A number that no handle of any kind has had, and that is no process's address.
inline uintptr_t NextHandleValue() {
  static std::atomic<uintptr_t> next{uintptr_t{0x5e} << 56};
  return next += 16;
}

// For a look-up on every launch: it takes one atomic operation, where a mutex takes two.
class SYMM_LOCK_ATTRIBUTE(capability("mutex")) SpinLock {
 public:
  class SYMM_LOCK_ATTRIBUTE(scoped_lockable) Guard {
   public:
    explicit Guard(SpinLock& lock) SYMM_ACQUIRES(lock) : lock_(lock) {
      while (lock_.held_.exchange(true, std::memory_order_acquire))
        std::this_thread::sleep_for(std::chrono::microseconds(1));
    }
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() SYMM_RELEASES() { lock_.held_.store(false, std::memory_order_release); }

   private:
    SpinLock& lock_;
  };

 private:
  std::atomic<bool> held_{false};
};

// Hands out opaque handles, so that a stale, foreign or made-up one is an error and not a crash,
// and an object in use outlives its handle. Thread-safe.
template <typename Object>
class HandleTable {
 public:
  // `kind` names a handle in errors.
  explicit HandleTable(const char* kind) : kind_(kind) {}

  // NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved.
  void* Add(std::shared_ptr<Object> object) {
    void* handle = reinterpret_cast<void*>(NextHandleValue());
    const SpinLock::Guard lock(mutex_);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  absl::StatusOr<std::shared_ptr<Object>> Find(const void* handle) const {
    const SpinLock::Guard lock(mutex_);
    const auto found = objects_.find(handle);
    if (found == objects_.end()) return Unknown(handle);
    return found->second;
  }

  absl::StatusOr<std::shared_ptr<Object>> Take(const void* handle) {
    const SpinLock::Guard lock(mutex_);
    auto entry = objects_.extract(handle);
    if (entry.empty()) return Unknown(handle);
    return std::move(entry.mapped());
  }

  std::vector<std::shared_ptr<Object>> All() const {
    const SpinLock::Guard lock(mutex_);
    std::vector<std::shared_ptr<Object>> all;
    all.reserve(objects_.size());
    for (const auto& [handle, object] : objects_) all.push_back(object);
    return all;
  }

 private:
  absl::Status Unknown(const void* handle) const {
    if (handle == nullptr) return Invalid("the %s is NULL", kind_);
    return Invalid("%p is not a live %s: it has been given up, or is something else", handle,
                   kind_);
  }

  const char* kind_;
  mutable SpinLock mutex_;
  absl::flat_hash_map<const void*, std::shared_ptr<Object>> objects_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm

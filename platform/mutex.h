#pragma once

// The standard mutex, with the attributes that let clang check what each one guards.

#include <mutex>

#ifdef __clang__
#define SYMM_LOCK_ATTRIBUTE(attribute) __attribute__((attribute))
#else
#define SYMM_LOCK_ATTRIBUTE(attribute)
#endif

#define SYMM_GUARDED_BY(mutex) SYMM_LOCK_ATTRIBUTE(guarded_by(mutex))
#define SYMM_REQUIRES(mutex) SYMM_LOCK_ATTRIBUTE(requires_capability(mutex))
#define SYMM_ACQUIRES(...) SYMM_LOCK_ATTRIBUTE(acquire_capability(__VA_ARGS__))
#define SYMM_RELEASES(...) SYMM_LOCK_ATTRIBUTE(release_capability(__VA_ARGS__))
// For locking that clang cannot follow, such as a lock that is held across a fork.
#define SYMM_UNCHECKED_LOCKING SYMM_LOCK_ATTRIBUTE(no_thread_safety_analysis)

namespace symm {

class SYMM_LOCK_ATTRIBUTE(capability("mutex")) Mutex : public std::mutex {
 public:
  void Lock() SYMM_ACQUIRES() { lock(); }
  void Unlock() SYMM_RELEASES() { unlock(); }
};

// A std::condition_variable can wait on it. Mark the wait's predicate with SYMM_REQUIRES.
class SYMM_LOCK_ATTRIBUTE(scoped_lockable) MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) SYMM_ACQUIRES(mutex) : unique_lock(mutex) {}
  ~MutexLock() SYMM_RELEASES() {}  // NOLINT(modernize-use-equals-default): it has an attribute.

  void Lock() SYMM_ACQUIRES() { lock(); }
  void Unlock() SYMM_RELEASES() { unlock(); }
};

}  // namespace symm

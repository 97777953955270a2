#include "platform/fork_guard.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <map>

#include "platform/file_id.h"
#include "platform/mutex.h"

namespace symm {
namespace {

struct Guarded {
  int fd;
  FileId file;
};

struct Guards {
  Mutex mutex;
  std::map<uint64_t, Guarded> entries SYMM_GUARDED_BY(mutex);
  uint64_t next_key SYMM_GUARDED_BY(mutex) = 0;
};

std::atomic<bool> in_forked_child{false};

Guards& AllGuards();

// The lock is held across a fork, so that the child finds the entries whole.
void LockBeforeFork() SYMM_UNCHECKED_LOCKING { AllGuards().mutex.Lock(); }
void UnlockAfterFork() SYMM_UNCHECKED_LOCKING { AllGuards().mutex.Unlock(); }

void CloseInChild() SYMM_UNCHECKED_LOCKING {
  in_forked_child = true;
  for (const auto& [key, entry] : AllGuards().entries) {
    if (FileId::Of(entry.fd) == entry.file) close(entry.fd);
  }
  UnlockAfterFork();
}

Guards& AllGuards() {
  static Guards* const guards = [] {
    pthread_atfork(LockBeforeFork, UnlockAfterFork, CloseInChild);
    return new Guards;
  }();
  return *guards;
}

}  // namespace

ForkGuard::ForkGuard(int fd) {
  Guards& guards = AllGuards();
  const MutexLock lock(guards.mutex);
  key_ = guards.next_key++;
  guards.entries.emplace(key_, Guarded{fd, FileId::Of(fd)});
}

ForkGuard::~ForkGuard() {
  Guards& guards = AllGuards();
  const MutexLock lock(guards.mutex);
  guards.entries.erase(key_);
}

bool ForkGuard::InForkedChild() { return in_forked_child.load(std::memory_order_relaxed); }

}  // namespace symm

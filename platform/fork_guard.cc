#include "platform/fork_guard.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <map>

#include "platform/mutex.h"

namespace symm {
namespace {

struct Guarded {
  int fd;
  dev_t device;
  ino_t inode;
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
    struct stat now{};
    if (fstat(entry.fd, &now) == 0 && now.st_dev == entry.device && now.st_ino == entry.inode) {
      close(entry.fd);
    }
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
  struct stat file{};
  fstat(fd, &file);
  Guards& guards = AllGuards();
  const MutexLock lock(guards.mutex);
  key_ = guards.next_key++;
  guards.entries.emplace(key_, Guarded{fd, file.st_dev, file.st_ino});
}

ForkGuard::~ForkGuard() {
  Guards& guards = AllGuards();
  const MutexLock lock(guards.mutex);
  guards.entries.erase(key_);
}

bool ForkGuard::InForkedChild() { return in_forked_child.load(std::memory_order_relaxed); }

}  // namespace symm

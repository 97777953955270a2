#pragma once

#include <cstdint>
#include <utility>

#include "platform/unique_fd.h"

namespace symm {

// While it lives, children made by fork() close their copy of a descriptor. Otherwise a child
// would hold a dead rank's sockets open and pin its memory.
//
// It does not own the descriptor. A number that has come to name another file is left alone.
class ForkGuard {
 public:
  explicit ForkGuard(int fd);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  // Whether this process was forked, without exec, from one that had made a guard.
  static bool InForkedChild();

 private:
  uint64_t key_;
};

// A descriptor that is kept for long.
struct GuardedFd {
  explicit GuardedFd(UniqueFd owned) : fd(std::move(owned)), guard(fd.get()) {}

  UniqueFd fd;
  ForkGuard guard;
};

}  // namespace symm

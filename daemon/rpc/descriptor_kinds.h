// What a descriptor from a client is. None of these calls into its file system, which could block.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cerrno>
#include <optional>

namespace symm::daemon {

// A memfd or another file in memory, or a handle of NVIDIA's driver. The registry checks seals and
// sizes once a request says what the descriptor is for.
inline bool IsMemory(int fd) {
  constexpr unsigned kNvidiaMajor = 195;
  if (fcntl(fd, F_GET_SEALS) >= 0) return true;
  struct statx file{};
  return (fcntl(fd, F_GETFL) & O_PATH) == 0 &&
         statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &file) == 0 &&
         S_ISCHR(file.stx_mode) && file.stx_rdev_major == kNvidiaMajor;
}

// Empty where the kernel cannot tell.
inline std::optional<bool> IsPidFd(int fd) {
  siginfo_t ignored{};
  if (waitid(P_PIDFD, fd, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0 || errno == ECHILD) {
    return true;
  }
  return errno == EBADF ? std::optional(false) : std::nullopt;
}

}  // namespace symm::daemon

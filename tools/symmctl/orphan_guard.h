#pragma once

#include <symm/core.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <memory>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::ctl {

// A process that ends the ranks if their launcher is killed, and so cannot.
class OrphanGuard {
 public:
  static absl::StatusOr<std::unique_ptr<OrphanGuard>> Start();
  OrphanGuard(const OrphanGuard&) = delete;
  OrphanGuard& operator=(const OrphanGuard&) = delete;
  ~OrphanGuard();

  // `leader` leads the rank's process group; 0 once it has ended.
  void Set(int rank, pid_t leader) { (*leaders_)[rank] = leader; }

 private:
  using Leaders = std::array<std::atomic<pid_t>, SYMM_MAX_RANKS>;

  OrphanGuard() = default;
  [[noreturn]] void Watch(int lifeline) const;

  Leaders* leaders_ = nullptr;  // Shared with the guard.
  UniqueFd lifeline_;           // The guard acts when it closes.
  pid_t guard_ = 0;
};

}  // namespace symm::ctl

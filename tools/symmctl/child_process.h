#pragma once

#include <absl/time/time.h>
#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "platform/process.h"
#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::ctl {

// A process whose output is read by lines. Every wait has a deadline, since a process that is stuck
// in the driver may outlast even SIGKILL.
class ChildProcess {
 public:
  // Sets the command's input and output.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(Command command);

  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Kills it, and waits until a few seconds after the first Kill.
  ~ChildProcess();

  // Empty if the output ends, or the deadline passes, first.
  std::optional<std::string> ReadLine(absl::Time deadline);
  bool output_ended() const { return output_ended_; }
  // The exit code, as a shell gives it. Empty if the deadline passes first.
  std::optional<int> Wait(absl::Time deadline);
  void Signal(int signal) const;
  void Kill();

 private:
  ChildProcess(pid_t pid, UniqueFd output) : pid_(pid), output_(std::move(output)) {}

  const pid_t pid_;
  const UniqueFd output_;
  std::string unread_;
  bool output_ended_ = false;
  std::optional<int> exit_code_;
  absl::Time abandon_at_ = absl::InfiniteFuture();
};

}  // namespace symm::ctl

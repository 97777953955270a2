#include "tools/symmctl/child_process.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "platform/unix_socket.h"

namespace symm::ctl {

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(Command command) {
  // Whoever started this process may have had it ignored, which discards exit codes.
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  const UniqueFd null(open("/dev/null", O_RDONLY | O_CLOEXEC));
  SYMM_ASSIGN_OR_RETURN(Pipe pipe, OpenPipe());
  command.input = null.get();
  command.output = pipe.write_end.get();
  SYMM_ASSIGN_OR_RETURN(const pid_t pid, Spawn(command));
  return std::unique_ptr<ChildProcess>(new ChildProcess(pid, std::move(pipe.read_end)));
}

ChildProcess::~ChildProcess() {
  Kill();
  Wait(abandon_at_);
}

std::optional<std::string> ChildProcess::ReadLine(absl::Time deadline) {
  while (true) {
    if (const size_t newline = unread_.find('\n'); newline != std::string::npos) {
      std::string line = unread_.substr(0, newline);
      unread_.erase(0, newline + 1);
      return line;
    }
    if (output_ended_ || !WaitReadable(output_.get(), deadline)) return std::nullopt;
    std::array<char, 4096> bytes{};
    const ssize_t count = read(output_.get(), bytes.data(), bytes.size());
    output_ended_ = count <= 0;
    if (!output_ended_) unread_.append(bytes.data(), count);
  }
}

std::optional<int> ChildProcess::Wait(absl::Time deadline) {
  while (!exit_code_.has_value()) {
    if (int wait_status = 0; waitpid(pid_, &wait_status, WNOHANG) == pid_) {
      exit_code_ = ExitCode(wait_status);
    } else if (absl::Now() >= deadline) {
      break;
    } else {
      absl::SleepFor(absl::Milliseconds(1));
    }
  }
  return exit_code_;
}

void ChildProcess::Signal(int signal) const {
  if (!exit_code_.has_value()) kill(pid_, signal);
}

void ChildProcess::Kill() {
  Signal(SIGKILL);
  abandon_at_ = std::min(abandon_at_, absl::Now() + absl::Seconds(5));
}

}  // namespace symm::ctl

#include "tools/symmctl/launcher.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <map>
#include <random>

#include "platform/environment.h"
#include "platform/process.h"
#include "proto/rules.h"
#include "tools/symmctl/mps.h"

namespace symm::ctl {
namespace {

// After a failure the others get time to report it themselves, then SIGTERM, then SIGKILL.
constexpr absl::Duration kTimeToReport = absl::Seconds(2);
constexpr absl::Duration kTimeToStop = absl::Seconds(5);

// Each rank leads a process group, so that a signal also reaches what a wrapper script started.
class Ranks {
 public:
  void Add(int rank, pid_t pid) { running_.emplace(pid, rank); }

  void Signal(int signal) const {
    for (const auto& [pid, rank] : running_) kill(-pid, signal);
  }

  void Fail(int exit_code) {
    if (exit_code_ != 0) return;
    exit_code_ = exit_code;
    escalate_at_ = absl::Now() + kTimeToReport;
  }

  int Supervise(const sigset_t& signals) {
    while (!running_.empty()) {
      const timespec wait = absl::ToTimespec(
          std::clamp(escalate_at_ - absl::Now(), absl::ZeroDuration(), absl::Hours(1)));
      siginfo_t info{};
      const int signal = sigtimedwait(&signals, &info, &wait);
      if (signal == SIGCHLD) {
        // Ends that come together raise one signal, which names the earliest.
        Reap(info.si_pid);
        for (const auto& [pid, rank] : std::map(running_)) Reap(pid);
      } else if (signal > 0) {
        Signal(signal);
        if (signal == SIGTSTP) std::ignore = raise(SIGSTOP);
      } else if (absl::Now() >= escalate_at_) {
        Signal(std::exchange(next_signal_, SIGKILL));
        escalate_at_ = absl::Now() + kTimeToStop;
      }
    }
    return exit_code_;
  }

 private:
  void Reap(pid_t pid) {
    int wait_status = 0;
    if (!running_.contains(pid) || waitpid(pid, &wait_status, WNOHANG) != pid) return;
    const int rank = running_.extract(pid).mapped();
    if (ExitCode(wait_status) == 0) return;
    kill(-pid, SIGTERM);  // Whatever it left behind.
    if (exit_code_ != 0) return;
    const std::string how =
        WIFSIGNALED(wait_status)
            ? absl::StrFormat("was killed by signal %d (%s)", WTERMSIG(wait_status),
                              strsignal(WTERMSIG(wait_status)))
            : absl::StrFormat("exited with status %d", ExitCode(wait_status));
    std::cerr << absl::StrFormat("symmctl: rank %d (pid %d) %s\n", rank, pid, how);
    Fail(ExitCode(wait_status));
  }

  std::map<pid_t, int> running_;
  int exit_code_ = 0;
  int next_signal_ = SIGTERM;
  absl::Time escalate_at_ = absl::InfiniteFuture();
};

sigset_t BlockSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal :
       {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT}) {
    sigaddset(&signals, signal);
  }
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

}  // namespace

absl::StatusOr<int> Launch(const LaunchOptions& options) {
  const std::string group =
      options.group.value_or(absl::StrFormat("run-%08x", std::random_device()()));
  SYMM_RETURN_IF_ERROR(CheckRank(0, options.ranks));
  SYMM_RETURN_IF_ERROR(CheckName("group name", group));

  const sigset_t signals = BlockSignals();
  std::unique_ptr<MpsServer> mps;
  const UniqueFd null(open("/dev/null", O_RDONLY | O_CLOEXEC));
  Command command{
      .arguments = options.command, .own_process_group = true, .inherit_other_descriptors = true};
  if (options.mps) {
    SYMM_ASSIGN_OR_RETURN(mps, MpsServer::Start());
    command.environment = mps->Environment();
  }
  command.environment[env::kGroup] = group;
  command.environment[env::kWorldSize] = std::to_string(options.ranks);
  command.environment[env::kLocalWorldSize] = std::to_string(options.ranks);

  Ranks ranks;
  for (int rank = 0; rank < options.ranks; ++rank) {
    command.environment[env::kRank] = command.environment[env::kLocalRank] = std::to_string(rank);
    // Reading the terminal from another process group would stop the rank.
    command.input = rank == 0 && isatty(STDIN_FILENO) == 0 ? -1 : null.get();
    const absl::StatusOr<pid_t> pid = Spawn(command);
    if (!pid.ok()) {
      std::cerr << "symmctl: " << pid.status().message() << '\n';
      ranks.Fail(absl::IsUnavailable(pid.status()) ? 127 : 126);
      break;
    }
    ranks.Add(rank, *pid);
  }
  return ranks.Supervise(signals);
}

}  // namespace symm::ctl

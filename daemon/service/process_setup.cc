#include "daemon/service/process_setup.h"

#include <absl/strings/str_format.h>
#include <sched.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>

#include "platform/environment.h"

namespace symm::daemon {
namespace {

bool LogsToJournal() {
  struct stat stream{};
  return fstat(STDERR_FILENO, &stream) == 0 &&
         env::Get("JOURNAL_STREAM") == absl::StrFormat("%d:%d", stream.st_dev, stream.st_ino);
}

}  // namespace

void StartLogging(const std::string& level, const std::string& file) {
  // A log names every user's groups, and the runtime directory is open to all of them.
  umask(077);
  spdlog::set_default_logger(file.empty() ? spdlog::stderr_color_mt("symmd")
                                          : spdlog::rotating_logger_mt("symmd", file, 1 << 20, 1));
  // The journal adds the time and the name.
  if (file.empty() && LogsToJournal()) spdlog::set_pattern("%l: %v");
  spdlog::set_level(spdlog::level::from_str(level));
  spdlog::flush_on(spdlog::level::trace);
}

UniqueFd CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  return UniqueFd(signalfd(-1, &signals, SFD_CLOEXEC));
}

void RaiseDescriptorLimit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

void ShedInheritedLimits() {
  for (const int resource : {RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NPROC,
                             RLIMIT_NICE, RLIMIT_SIGPENDING}) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    if (setrlimit(resource, &limit) == 0 || getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  // Under a limit on files that remains, a write fails and says so.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  const sched_param ordinary{};
  sched_setscheduler(0, SCHED_OTHER, &ordinary);
  setpriority(PRIO_PROCESS, 0, 0);
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof(all));
  sched_setaffinity(0, sizeof(all), &all);
}

}  // namespace symm::daemon

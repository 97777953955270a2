#include "platform/process.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <optional>
#include <sstream>

#include "platform/text.h"

namespace symm {
namespace {

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentWith(const std::map<std::string, std::string>& additions) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!additions.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : additions) {
    entries.push_back(absl::StrFormat("%s=%s", name, value));
  }
  return entries;
}

// From /proc/PID/stat, as proc(5) lays it out.
struct ProcessFacts {
  std::string name;
  char state = 0;
  pid_t parent = 0;
  uint64_t flags = 0;
};

std::optional<ProcessFacts> ReadFacts(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(absl::StrFormat("/proc/%d/stat", pid)), line, '\0');
  const size_t open = line.find('(');
  const size_t close = line.rfind(')');
  if (open == std::string::npos || close == std::string::npos) return std::nullopt;
  ProcessFacts facts{line.substr(open + 1, close - open - 1)};
  std::string unused;
  std::istringstream(line.substr(close + 1)) >> facts.state >> facts.parent >> unused >> unused >>
      unused >> unused >> facts.flags;
  return facts;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const Command& command) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  int target = 0;
  for (const int fd : {command.input, command.output, command.errors}) {
    if (fd >= 0) posix_spawn_file_actions_adddup2(&actions, fd, target);
    ++target;
  }
  if (!command.inherit_other_descriptors)
    posix_spawn_file_actions_addclosefrom_np(&actions, target);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, command.own_process_group
                                            ? POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP
                                            : POSIX_SPAWN_SETSIGMASK);

  const std::vector<std::string> environment = EnvironmentWith(command.environment);
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, command.arguments.at(0).c_str(), &actions, &attributes,
                   NullTerminated(command.arguments).data(), NullTerminated(environment).data());
  if (error != 0) return SystemError(error, "start " + Quote(command.arguments[0]));
  return pid;
}

absl::StatusOr<Pipe> OpenPipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return SystemError(errno, "create a pipe");
  return Pipe{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

UniqueFd OpenPidFd(pid_t pid) {
  return UniqueFd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
}

bool IsStopped(pid_t pid) {
  const char state = ReadFacts(pid).value_or(ProcessFacts()).state;
  return state == 'T' || state == 't';
}

// SIGKILL stays pending for the process as a whole until it has gone.
bool IsExiting(pid_t pid) {
  std::ifstream status(absl::StrFormat("/proc/%d/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (!line.starts_with("SigPnd:") && !line.starts_with("ShdPnd:")) continue;
    uint64_t pending = 0;
    std::istringstream(line.substr(line.find(':') + 1)) >> std::hex >> pending;
    if ((pending & (1U << (SIGKILL - 1))) != 0) return true;
  }
  constexpr uint64_t kExitingOrSignalled = 0x4 | 0x400;  // PF_EXITING and PF_SIGNALED.
  const std::optional<ProcessFacts> facts = ReadFacts(pid);
  return !facts.has_value() || (facts->flags & kExitingOrSignalled) != 0;
}

// The kernel gives each new program 16 random bytes.
uint32_t ImageId() {
  const std::string random(reinterpret_cast<const char*>(getauxval(AT_RANDOM)), 16);
  return static_cast<uint32_t>(std::hash<std::string>()(random + std::to_string(getpid()))) | 1U;
}

pid_t FindAncestor(const std::string& name) {
  for (pid_t pid = getppid(); pid != 0;) {
    const std::optional<ProcessFacts> facts = ReadFacts(pid);
    if (!facts.has_value()) break;
    if (facts->name == name) return pid;
    pid = facts->parent;
  }
  return 0;
}

int ExitCode(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::string IdentifyDirectory(const std::string& path) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat directory{};
  stat(path.c_str(), &directory);
  return absl::StrFormat("%s-%x-%x", boot, directory.st_dev, directory.st_ino);
}

// dladdr would give the path as the loader was told it, which may be relative to an old directory.
std::string PathOfThisBinary() {
  const auto here = reinterpret_cast<uintptr_t>(&PathOfThisBinary);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end;
    const size_t path = line.find('/');
    if (begin <= here && here < end && path != std::string::npos) return line.substr(path);
  }
  return "";
}

}  // namespace symm

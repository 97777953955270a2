#include "client/src/session/discovery.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cerrno>
#include <filesystem>

#include "platform/environment.h"
#include "platform/process.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {
namespace {

constexpr absl::Duration kStartPatience = absl::Seconds(20);
constexpr const char* kPrivateIdleExit = "30s";

// Anyone can create a name in /tmp, so an existing one counts only if it is ours alone.
absl::Status CheckPrivateDir(const std::string& path, bool create) {
  if (create && mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    const int error = errno;
    return SystemError(error, "create " + Quote(path) + " for a private symmd");
  }
  struct stat dir{};
  if (lstat(path.c_str(), &dir) != 0) return absl::UnavailableError("it does not exist");
  if (S_ISDIR(dir.st_mode) && dir.st_uid == geteuid() && (dir.st_mode & 077) == 0) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kPermissionDenied,
               "%s is not a directory that only uid %d can use; remove it, or set %s", Quote(path),
               geteuid(), env::kTmpDir);
}

std::string DaemonProgram() {
  if (const auto chosen = env::Get(env::kDaemon)) return *chosen;
  const std::filesystem::path beside =
      std::filesystem::path(PathOfThisBinary()).parent_path().parent_path() / "bin" / "symmd";
  return beside.is_absolute() && access(beside.c_str(), X_OK) == 0 ? beside.string() : "symmd";
}

// OK also if another daemon has the directory: a lock decides between those that race.
absl::Status StartDaemon(const std::string& dir, absl::Time deadline) {
  SYMM_ASSIGN_OR_RETURN(Pipe errors, OpenPipe());
  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  const absl::StatusOr<pid_t> pid =
      Spawn({.arguments = {DaemonProgram(), "--runtime-dir", dir, "--idle-exit", kPrivateIdleExit,
                           "--detach"},
             .input = null.get(),
             .output = null.get(),
             .errors = errors.write_end.get()});
  if (!pid.ok()) {
    return Error(absl::StatusCode::kUnavailable, "%s; set %s to the path of symmd",
                 pid.status().message(), env::kDaemon);
  }
  errors.write_end.Reset();

  // If the caller's process reaps its children itself, only the next connect can tell how it went.
  int wait_status = 0;
  while (waitpid(*pid, &wait_status, WNOHANG) == 0) {
    if (absl::Now() >= deadline) return absl::UnavailableError("symmd did not finish starting");
    absl::SleepFor(absl::Milliseconds(1));
  }
  const int code = ExitCode(wait_status);
  if (code == 0 || code == kExitDirectoryTaken) return absl::OkStatus();
  std::string said(512, '\0');
  const bool spoke = WaitReadable(errors.read_end.get(), absl::InfinitePast());
  said.resize(spoke ? std::max<ssize_t>(read(errors.read_end.get(), said.data(), said.size()), 0)
                    : 0);
  absl::StripAsciiWhitespace(&said);
  return Error(absl::StatusCode::kUnavailable, "symmd exited with status %d: %s", code,
               Printable(said));
}

absl::StatusOr<std::unique_ptr<Connection>> ConnectPrivately(const std::string& dir,
                                                             const std::string& job_key,
                                                             bool start) {
  const absl::Time deadline = absl::Now() + kStartPatience;
  // More than one turn is needed when a rival is still starting, or an idle daemon just stopping.
  for (int turn = 0;; ++turn) {
    SYMM_RETURN_IF_ERROR(CheckPrivateDir(dir, start));
    auto connection = Connection::Open(dir, job_key);
    if (!start || !absl::IsUnavailable(connection.status()) || absl::Now() >= deadline) {
      return connection;
    }
    absl::SleepFor(absl::Milliseconds(std::min(turn * 5, 200)));
    SYMM_RETURN_IF_ERROR(StartDaemon(dir, deadline));
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Connection>> ConnectToDaemon(const DaemonChoice& choice) {
  const std::string job_key = choice.job_key.value_or(env::Get(env::kJobKey).value_or(""));
  SYMM_RETURN_IF_ERROR(CheckJobKey(job_key));

  if (const auto dir = choice.runtime_dir ? choice.runtime_dir : env::Get(env::kRuntimeDir)) {
    if (dir->empty()) return Invalid("the runtime directory is empty: give a path, or none");
    auto connection = Connection::Open(*dir, job_key);
    if (!absl::IsUnavailable(connection.status())) return connection;
    return Error(absl::StatusCode::kUnavailable,
                 "no symmd is serving %s (%s); start one with `symmd --runtime-dir DIR`, or name "
                 "no directory (%s) to get a private one",
                 Quote(*dir), connection.status().message(), env::kRuntimeDir);
  }

  auto connection = Connection::Open(kSystemRuntimeDir, job_key);
  if (!absl::IsUnavailable(connection.status())) return connection;
  const std::string dir = absl::StrFormat("%s/symm-%d", env::TemporaryDirectory(), geteuid());
  connection = ConnectPrivately(dir, job_key, choice.start_private);
  if (!absl::IsUnavailable(connection.status())) return connection;
  const std::string nobody =
      absl::StrFormat("no symmd is serving %s or %s", Quote(kSystemRuntimeDir), Quote(dir));
  if (!choice.start_private) {
    return absl::UnavailableError(nobody + "; a private one starts with the first job");
  }
  return Annotate(connection.status(), nobody + ", and none could be started");
}

}  // namespace symm::client

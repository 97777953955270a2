#include "client/src/session/connection/discovery.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cerrno>
#include <filesystem>

#include "platform/environment.h"
#include "platform/process.h"
#include "platform/random.h"
#include "platform/running_time.h"
#include "platform/text.h"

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
absl::Status StartDaemon(const std::string& dir, RunningTime& clock) {
  SYMM_ASSIGN_OR_RETURN(Pipe errors, OpenPipe());
  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  const absl::StatusOr<pid_t> pid =
      Spawn({.arguments = {DaemonProgram(), "--runtime-dir", dir, "--idle-exit", kPrivateIdleExit,
                           "--private", "--detach"},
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
    if (clock.Elapsed() >= kStartPatience)
      return absl::UnavailableError("symmd did not finish starting");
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

// All but the runtime directory.
absl::StatusOr<DaemonAddress> AddressFor(const DaemonChoice& choice) {
  DaemonAddress address{.runtime_dir = {},
                        .job_key = choice.job_key.value_or(env::Get(env::kJobKey).value_or("")),
                        .instance = (uint64_t{ImageId()} << 32) | (RandomKey() >> 32),
                        .patience = {}};
  SYMM_RETURN_IF_ERROR(CheckJobKey(address.job_key));
  SYMM_ASSIGN_OR_RETURN(
      address.patience,
      ParseDuration(env::kDaemonTimeout, env::Get(env::kDaemonTimeout).value_or("10s")));
  if (const auto uid = env::Get(env::kDaemonUid);
      uid && !absl::SimpleAtoi(*uid, &address.daemon_uid.emplace())) {
    return Invalid("%s is %s: use the number of the user that symmd runs as", env::kDaemonUid,
                   Quote(*uid));
  }
  if (choice.admin) address.admin_dir = env::Get(env::kAdminDir).value_or(kSystemAdminDir);
  return address;
}

absl::StatusOr<FoundDaemon> Open(const DaemonAddress& address) {
  SYMM_ASSIGN_OR_RETURN(std::unique_ptr<DaemonStub> stub, ConnectTo(address));
  return FoundDaemon{std::move(stub), address};
}

// A daemon that was there a moment ago is waited for, as its clients wait. Going elsewhere would
// part this rank from those that started just before or just after it.
absl::StatusOr<FoundDaemon> OpenAfterRestart(const DaemonAddress& address) {
  const auto served_lately = [&] {
    struct stat lock{};
    return stat((address.runtime_dir + "/" + kLockFile).c_str(), &lock) == 0 &&
           absl::Now() - absl::TimeFromTimespec(lock.st_mtim) < address.patience;
  };
  for (RunningTime clock;; absl::SleepFor(absl::Milliseconds(10))) {
    absl::StatusOr<FoundDaemon> found = Open(address);
    if (!absl::IsUnavailable(found.status()) || !served_lately() ||
        clock.Elapsed() >= address.patience) {
      return found;
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<DaemonStub>> ConnectTo(const DaemonAddress& address) {
  if (!address.is_private) return DaemonStub::Open(address);
  RunningTime clock;
  // More than one turn is needed when a rival is still starting, or an idle daemon just stopping.
  for (int turn = 0;; ++turn) {
    SYMM_RETURN_IF_ERROR(CheckPrivateDir(address.runtime_dir, address.may_start));
    auto stub = DaemonStub::Open(address);
    if (!address.may_start || !absl::IsUnavailable(stub.status()) ||
        clock.Elapsed() >= kStartPatience || address.closing.stop_requested()) {
      return stub;
    }
    absl::SleepFor(absl::Milliseconds(std::min(turn * 5, 100)));
    SYMM_RETURN_IF_ERROR(StartDaemon(address.runtime_dir, clock));
  }
}

absl::StatusOr<FoundDaemon> FindDaemon(const DaemonChoice& choice) {
  SYMM_ASSIGN_OR_RETURN(DaemonAddress address, AddressFor(choice));
  const auto named = choice.runtime_dir ? choice.runtime_dir : env::Get(env::kRuntimeDir);
  address.runtime_dir = named.value_or(choice.system_dir);
  if (address.runtime_dir.empty())
    return Invalid("the runtime directory is empty: give a path, or none");
  // The process may change its directory before it has to reconnect.
  std::error_code error;
  if (const auto whole = std::filesystem::absolute(address.runtime_dir, error); !error)
    address.runtime_dir = whole;

  absl::StatusOr<FoundDaemon> found =
      choice.start_private ? OpenAfterRestart(address) : Open(address);
  if (choice.admin && !found.ok()) {
    return Error(found.status().code(),
                 "%s; the admin socket is for root, and is in the directory that symmd's "
                 "--admin-dir names (set %s if that is not %s)",
                 found.status().message(), env::kAdminDir, kSystemAdminDir);
  }
  if (!absl::IsUnavailable(found.status())) return found;
  if (named.has_value()) {
    return Error(absl::StatusCode::kUnavailable,
                 "no symmd is serving %s (%s); start one with `symmd --runtime-dir DIR`, or name "
                 "no directory (%s) to get a private one",
                 Quote(*named), found.status().message(), env::kRuntimeDir);
  }

  address.runtime_dir = absl::StrFormat("%s/symm-%d", env::TemporaryDirectory(), geteuid());
  address.daemon_uid = geteuid();
  address.is_private = true;
  address.may_start = choice.start_private;
  found = Open(address);
  if (!absl::IsUnavailable(found.status())) return found;
  const std::string nobody = absl::StrFormat("no symmd is serving %s or %s",
                                             Quote(choice.system_dir), Quote(address.runtime_dir));
  if (!choice.start_private) {
    return absl::UnavailableError(nobody + "; a private one starts with the first job");
  }
  return Annotate(found.status(), nobody + ", and none could be started");
}

}  // namespace symm::client

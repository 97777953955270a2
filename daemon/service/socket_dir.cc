#include "daemon/service/socket_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "platform/text.h"
#include "platform/unix_socket.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

using Access = SocketDir::Access;

absl::Status Prepare(const std::filesystem::path& path, Access access) {
  const std::string what = "use the directory " + Quote(path.native());
  std::error_code error;
  std::filesystem::create_directories(access == Access::kShared ? path : path.parent_path(), error);
  if (error) return SystemError(error.value(), what);
  if (access == Access::kShared) return absl::OkStatus();

  struct stat found{};
  if ((mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) || lstat(path.c_str(), &found) != 0) {
    return SystemError(errno, what);
  }
  const auto refuse = [&](const std::string& why) {
    return Error(absl::StatusCode::kPermissionDenied, "will not %s: %s", what, why);
  };
  if (!S_ISDIR(found.st_mode)) return refuse("it is a link or a file; name a real directory");
  if (found.st_uid != geteuid() && (access == Access::kPrivate || found.st_uid != 0)) {
    return refuse(
        absl::StrFormat("it belongs to uid %d, and symmd runs as %d", found.st_uid, geteuid()));
  }
  if ((found.st_mode & (access == Access::kPrivate ? 077 : 022)) != 0) {
    return refuse(absl::StrFormat("its mode is %04o, which lets others in; chmod it to 0700",
                                  found.st_mode & 07777));
  }
  return absl::OkStatus();
}

// The socket is made where nobody else can reach it, and moved once its mode is right.
absl::StatusOr<UniqueFd> ListenForOwner(const std::string& directory, const char* name, int type) {
  const std::string what = "listen on " + Quote(directory + "/" + name);
  const std::string staging = directory + "/.new";
  const std::string staged = staging + "/" + name;
  if (mkdir(staging.c_str(), 0700) != 0 && errno != EEXIST) return SystemError(errno, what);
  SYMM_ASSIGN_OR_RETURN(UniqueFd socket, Listen(staging, name, type));
  if (chmod(staged.c_str(), 0600) != 0 ||
      rename(staged.c_str(), (directory + "/" + name).c_str()) != 0) {
    return SystemError(errno, what);
  }
  rmdir(staging.c_str());
  return socket;
}

absl::StatusOr<UniqueFd> LockDirectory(const std::filesystem::path& path, Access access) {
  SYMM_RETURN_IF_ERROR(Prepare(path, access));
  // Not the directory itself, which any client could lock.
  const std::string lock_file = path / kLockFile;
  UniqueFd lock(open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock.valid() || flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    const int error = errno;
    if (error == EWOULDBLOCK) {
      return absl::AlreadyExistsError("another symmd is using " + Quote(path.native()));
    }
    return SystemError(error, "lock " + Quote(lock_file));
  }
  return lock;
}

}  // namespace

absl::StatusOr<std::unique_ptr<SocketDir>> SocketDir::Claim(const std::filesystem::path& path,
                                                            Access access) {
  SYMM_ASSIGN_OR_RETURN(UniqueFd lock, LockDirectory(path, access));
  return std::unique_ptr<SocketDir>(new SocketDir(path, access, std::move(lock)));
}

SocketDir::~SocketDir() {
  for (; !made_.empty(); made_.pop_back()) {
    const std::string file = PathOf(made_.back().name);
    if (made_.back().file.IsAt(file)) unlink(file.c_str());
  }
}

absl::StatusOr<SocketDir::Made> SocketDir::Make(const char* name, int type) const {
  // systemd listens without the lock while its service is stopped.
  if (Connect(path_, name, type, absl::InfinitePast()).ok()) {
    return Error(absl::StatusCode::kAlreadyExists,
                 "something already listens on %s; if it is systemd, use `systemctl start symmd`",
                 Quote(PathOf(name)));
  }
  SYMM_ASSIGN_OR_RETURN(UniqueFd socket, access_ == Access::kGuarded
                                             ? ListenForOwner(path_, name, type)
                                             : symm::Listen(path_, name, type));
  return Made{name, type, std::move(socket), FileId::At(PathOf(name))};
}

absl::StatusOr<int> SocketDir::Listen(const char* name, int type) {
  SYMM_ASSIGN_OR_RETURN(Made made, Make(name, type));
  return made_.emplace_back(std::move(made)).socket.get();
}

void SocketDir::OwnListeners() const {
  for (const Made& made : made_) listen(made.socket.get(), SOMAXCONN);
}

void SocketDir::Touch() const { futimens(lock_.get(), nullptr); }

bool SocketDir::in_place() const {
  return FileId::Of(lock_.get()).IsAt(PathOf(kLockFile)) &&
         std::ranges::all_of(made_,
                             [&](const Made& made) { return made.file.IsAt(PathOf(made.name)); });
}

absl::Status SocketDir::Restore() {
  if (!FileId::Of(lock_.get()).IsAt(PathOf(kLockFile))) {
    // Whoever removed the folder above meant more than to clean it.
    const std::string above = std::filesystem::path(path_).parent_path();
    if (access(above.c_str(), F_OK) != 0) return absl::NotFoundError(Quote(above) + " has gone");
    SYMM_ASSIGN_OR_RETURN(lock_, LockDirectory(path_, access_));
  }
  for (Made& made : made_) {
    if (made.file.IsAt(PathOf(made.name))) continue;
    SYMM_ASSIGN_OR_RETURN(const Made again, Make(made.name, made.type));
    if (dup3(again.socket.get(), made.socket.get(), O_CLOEXEC) < 0)
      return SystemError(errno, made.name);
    made.file = again.file;
  }
  return absl::OkStatus();
}

absl::StatusOr<int> SocketDir::Adopt(UniqueFd socket, const char* name, int type) {
  int found = 0;
  socklen_t size = sizeof(found);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_TYPE, &found, &size) != 0 || found != type) {
    return Invalid("systemd passed %s with the wrong type; the socket unit must use %s", name,
                   type == SOCK_STREAM ? "ListenStream" : "ListenSequentialPacket");
  }
  if (fcntl(socket.get(), F_SETFL, O_NONBLOCK) != 0) return SystemError(errno, name);
  return adopted_.emplace_back(std::move(socket)).get();
}

}  // namespace symm::daemon

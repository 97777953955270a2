#include "daemon/service/runtime_dir.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <filesystem>

#include "platform/text.h"
#include "platform/unix_socket.h"
#include "proto/rules.h"

namespace symm::daemon {

absl::StatusOr<std::unique_ptr<RuntimeDir>> RuntimeDir::Claim(const std::string& path) {
  const std::string what = "use the runtime directory " + Quote(path);
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (!error) std::filesystem::create_directories(absolute, error);
  if (error) return SystemError(error.value(), what);

  UniqueFd lock(
      open((absolute / "symmd.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock.valid()) return SystemError(errno, what);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return SystemError(errno, what);
    return absl::AlreadyExistsError("another symmd is using " + Quote(path));
  }

  // The channel comes last and goes first: a client that reaches it can reach gRPC.
  std::unique_ptr<RuntimeDir> dir(new RuntimeDir(absolute, std::move(lock)));
  SYMM_ASSIGN_OR_RETURN(dir->grpc_listener_, Listen(dir->path_, kGrpcSocket, SOCK_STREAM));
  SYMM_ASSIGN_OR_RETURN(dir->channel_listener_, Listen(dir->path_, kChannelSocket, SOCK_SEQPACKET));
  return dir;
}

RuntimeDir::~RuntimeDir() {
  for (const char* name : {kChannelSocket, kGrpcSocket}) unlink((path_ + "/" + name).c_str());
}

}  // namespace symm::daemon

#include "client/src/session/connection/trust.h"

#include <sys/stat.h>

#include <filesystem>

#include "platform/environment.h"
#include "platform/text.h"
#include "platform/unix_socket.h"

namespace symm::client {
namespace {

// The name may be a link that anybody planted, so its own folder counts as well as its target's.
bool WasGranted(const std::string& directory, uid_t uid) {
  struct stat file{};
  if (stat(directory.c_str(), &file) != 0 || file.st_uid != uid ||
      (file.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return false;
  const auto guarded = [&](const std::filesystem::path& folder) {
    return stat(folder.c_str(), &file) == 0 && (file.st_mode & S_IWOTH) == 0 &&
           (file.st_uid == 0 || file.st_uid == geteuid());
  };
  return guarded(directory + "/..") &&
         guarded((std::filesystem::path(directory) / "..").lexically_normal());
}

}  // namespace

absl::Status CheckDaemon(int socket, const std::string& directory, std::optional<uid_t> expected) {
  SYMM_ASSIGN_OR_RETURN(const ucred peer, PeerCredentials(socket));
  const bool trusted = expected.has_value() ? peer.uid == *expected
                                            : peer.uid == 0 || peer.uid == geteuid() ||
                                                  WasGranted(directory, peer.uid);
  if (trusted) return absl::OkStatus();
  return Error(absl::StatusCode::kPermissionDenied,
               "the sockets in %s belong to uid %d, which this client has no reason to trust; if "
               "that is your symmd, set %s=%d",
               Quote(directory), peer.uid, env::kDaemonUid, peer.uid);
}

}  // namespace symm::client

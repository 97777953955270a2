#include "daemon/service/sockets.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "platform/text.h"

namespace symm::daemon {
namespace {

namespace fs = std::filesystem;
using Access = SocketDir::Access;

// Without a final slash or dot, either of which would make lstat follow a link.
fs::path Absolute(const fs::path& path) {
  std::error_code ignored;
  fs::path result = fs::absolute(path, ignored);
  while (result.has_relative_path() && (!result.has_filename() || result.filename() == ".")) {
    result = result.parent_path();
  }
  return result;
}

fs::path Resolved(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(Absolute(path), error);
  return Absolute(error ? path : resolved);
}

// Empty unless it is a Unix socket with a file.
fs::path PathOf(const UniqueFd& socket) {
  sockaddr_un address{};
  socklen_t size = sizeof(address);
  if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0 ||
      address.sun_family != AF_UNIX) {
    return {};
  }
  return std::string(address.sun_path, strnlen(address.sun_path, sizeof(address.sun_path)));
}

}  // namespace

absl::Status CheckDirectories(const std::string& runtime_dir, const std::string& admin_dir) {
  if (admin_dir.empty()) return absl::OkStatus();
  const fs::path outer = Resolved(runtime_dir);
  const fs::path inner = Resolved(admin_dir);
  if (std::ranges::mismatch(outer, inner).in1 != outer.end()) return absl::OkStatus();
  return Invalid(
      "admin-dir %s is within runtime-dir %s, which containers mount; choose one outside it, such "
      "as %s",
      Quote(admin_dir), Quote(runtime_dir), kSystemAdminDir);
}

absl::StatusOr<Sockets> Sockets::Open(const Settings& settings, bool is_private,
                                      std::vector<UniqueFd> activated) {
  std::string admin_dir = settings.admin_dir;
  std::map<std::string, UniqueFd> given;
  for (UniqueFd& socket : activated) {
    const fs::path path = PathOf(socket);
    const std::string name = path.filename();
    const bool is_admin = name == kAdminSocket;
    if (!is_admin && name != kChannelSocket && name != kGrpcSocket) {
      return Invalid("systemd passed the socket %s; symmd takes only %s, %s and %s",
                     Quote(path.native()), kChannelSocket, kGrpcSocket, kAdminSocket);
    }
    if (is_admin && admin_dir.empty()) admin_dir = path.parent_path();
    const std::string& expected = is_admin ? admin_dir : settings.runtime_dir;
    if (Resolved(path.parent_path()) != Resolved(expected)) {
      return Invalid("systemd listens on %s, but %s is %s; make the socket unit and symmd agree",
                     Quote(path.native()), is_admin ? "admin-dir" : "runtime-dir", Quote(expected));
    }
    given[name] = std::move(socket);
  }
  SYMM_RETURN_IF_ERROR(CheckDirectories(settings.runtime_dir, admin_dir));
  const auto open = [&](SocketDir& dir, const char* name, int type) {
    UniqueFd& socket = given[name];
    return socket.valid() ? dir.Adopt(std::move(socket), name, type) : dir.Listen(name, type);
  };

  Sockets sockets;
  SYMM_ASSIGN_OR_RETURN(sockets.runtime_dir,
                        SocketDir::Claim(Absolute(settings.runtime_dir),
                                         is_private ? Access::kPrivate : Access::kShared));
  if (!admin_dir.empty()) {
    SYMM_ASSIGN_OR_RETURN(sockets.admin_dir,
                          SocketDir::Claim(Absolute(admin_dir), Access::kGuarded));
    SYMM_ASSIGN_OR_RETURN(sockets.admin, open(*sockets.admin_dir, kAdminSocket, SOCK_SEQPACKET));
  }
  if (settings.metrics_address.has_value()) {
    sockets.metrics_address = *settings.metrics_address;
    absl::StatusOr<UniqueFd> listener = sockets.metrics_address.Listen();
    SYMM_RETURN_IF_ERROR(Annotate(listener.status(), "metrics-address"));
    sockets.metrics = *std::move(listener);
  }
  // The channel comes last and goes first: a client that reaches it can reach gRPC.
  SYMM_ASSIGN_OR_RETURN(sockets.grpc, open(*sockets.runtime_dir, kGrpcSocket, SOCK_STREAM));
  SYMM_ASSIGN_OR_RETURN(sockets.channel,
                        open(*sockets.runtime_dir, kChannelSocket, SOCK_SEQPACKET));
  return sockets;
}

}  // namespace symm::daemon

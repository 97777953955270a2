#include "platform/unix_socket.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "platform/text.h"

namespace symm {
namespace {

struct Endpoint {
  UniqueFd socket;
  UniqueFd directory;  // Keeps a /proc path valid.
  sockaddr_un address{};

  const sockaddr* generic() const { return reinterpret_cast<const sockaddr*>(&address); }
};

absl::StatusOr<Endpoint> OpenEndpoint(const std::string& directory, const std::string& name,
                                      int type) {
  Endpoint endpoint;
  std::string path = directory + "/" + name;
  if (path.size() >= sizeof(endpoint.address.sun_path)) {
    endpoint.directory.Reset(open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!endpoint.directory.valid()) return SystemError(errno, "open " + Quote(directory));
    path = absl::StrFormat("/proc/self/fd/%d/%s", endpoint.directory.get(), name);
  }
  endpoint.address.sun_family = AF_UNIX;
  path.copy(endpoint.address.sun_path, sizeof(endpoint.address.sun_path) - 1);
  endpoint.socket.Reset(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!endpoint.socket.valid()) return SystemError(errno, "create a socket");
  return endpoint;
}

struct alignas(cmsghdr) ControlBuffer {
  char bytes[CMSG_SPACE(kMaxPacketDescriptors * sizeof(int))];
};

}  // namespace

absl::StatusOr<UniqueFd> Listen(const std::string& directory, const std::string& name, int type) {
  SYMM_ASSIGN_OR_RETURN(Endpoint endpoint, OpenEndpoint(directory, name, type));
  const std::string what = "listen on " + Quote(directory + "/" + name);
  unlink(endpoint.address.sun_path);
  if (bind(endpoint.socket.get(), endpoint.generic(), sizeof(sockaddr_un)) != 0 ||
      chmod(endpoint.address.sun_path, 0666) != 0 ||
      listen(endpoint.socket.get(), SOMAXCONN) != 0) {
    return SystemError(errno, what);
  }
  return std::move(endpoint.socket);
}

absl::StatusOr<UniqueFd> Connect(const std::string& directory, const std::string& name, int type,
                                 absl::Time deadline) {
  SYMM_ASSIGN_OR_RETURN(Endpoint endpoint, OpenEndpoint(directory, name, type));
  const std::string what = "connect to " + Quote(directory + "/" + name);
  while (connect(endpoint.socket.get(), endpoint.generic(), sizeof(sockaddr_un)) != 0) {
    if (errno != EAGAIN && errno != EINTR) return SystemError(errno, what);
    if (absl::Now() >= deadline) return absl::DeadlineExceededError(what + ": its backlog is full");
    absl::SleepFor(absl::Milliseconds(1));
  }
  return std::move(endpoint.socket);
}

absl::StatusOr<ucred> PeerCredentials(int socket) {
  ucred credentials{};
  socklen_t size = sizeof(credentials);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return SystemError(errno, "read the peer's credentials");
  }
  return credentials;
}

absl::Status SendPacket(int socket, const std::string& bytes, std::span<const int> descriptors) {
  if (bytes.empty() || bytes.size() > kMaxPacketBytes ||
      descriptors.size() > kMaxPacketDescriptors) {
    return Invalid("a packet holds 1 to %d bytes and at most %d descriptors", kMaxPacketBytes,
                   kMaxPacketDescriptors);
  }
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  ControlBuffer control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (!descriptors.empty()) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  if (TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT)) < 0) {
    return errno == EAGAIN ? NoRoomForPacket() : SystemError(errno, "send a packet");
  }
  return absl::OkStatus();
}

absl::Status NoRoomForPacket() { return SystemError(EAGAIN, "send a packet"); }

bool HasUnreadPackets(int socket) {
  int bytes = 0;
  return ioctl(socket, SIOCOUTQ, &bytes) == 0 && bytes > 1;  // 1 while the last is being freed.
}

absl::StatusOr<std::optional<Packet>> ReceivePacket(int socket) {
  Packet packet;
  packet.bytes.resize(kMaxPacketBytes);
  iovec data{packet.bytes.data(), packet.bytes.size()};
  ControlBuffer control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  message.msg_control = control.bytes;
  message.msg_controllen = sizeof(control.bytes);
  const auto receive = [&] {
    return TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT));
  };
  ssize_t size = receive();
  // A peer that closes without reading everything shows as a reset, ahead of its last packets.
  if (size < 0 && errno == ECONNRESET) size = receive();
  if (size < 0) {
    if (errno == EAGAIN) return std::nullopt;
    return SystemError(errno, "receive a packet");
  }
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; at < header->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof(fd));
      packet.descriptors.emplace_back(fd);
    }
  }
  if (size == 0 && packet.descriptors.empty()) {
    return absl::UnavailableError("the connection was closed");
  }
  // The caller gets the descriptors in any case: closing one can block.
  if (size == 0 || (message.msg_flags & MSG_TRUNC) != 0) {
    packet.damage = Invalid("a packet is empty, or over %d bytes", kMaxPacketBytes);
    size = 0;
  } else if ((message.msg_flags & MSG_CTRUNC) != 0) {
    packet.damage = absl::ResourceExhaustedError(
        "descriptors were dropped in transit; raise the limit on open files (ulimit -n)");
  }
  packet.bytes.resize(static_cast<size_t>(size));
  return packet;
}

bool WaitReadable(int fd, absl::Time deadline) { return WaitFor(fd, POLLIN, deadline); }

bool WaitFor(int fd, int16_t events, absl::Time deadline) {
  pollfd request{fd, events, 0};
  do {
    const timespec wait =
        absl::ToTimespec(std::clamp(deadline - absl::Now(), absl::ZeroDuration(), absl::Hours(1)));
    if (ppoll(&request, 1, &wait, nullptr) > 0) return true;
  } while (absl::Now() < deadline);
  return false;
}

}  // namespace symm

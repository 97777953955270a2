// Unix sockets, and packets that carry descriptors. Every socket here is non-blocking.
#pragma once

#include <absl/time/time.h>
#include <sys/socket.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm {

inline constexpr size_t kMaxPacketBytes = 4096;
inline constexpr size_t kMaxPacketDescriptors = 32;

struct Packet {
  std::string bytes;
  std::vector<UniqueFd> descriptors;
  absl::Status damage;  // Not OK if some descriptors, or the bytes, did not come.
};

// Both take a directory of any length: a path too long for sockaddr_un goes through /proc.
// Listen replaces a stale socket file, and lets anyone connect who can enter the directory.
absl::StatusOr<UniqueFd> Listen(const std::string& directory, const std::string& name, int type);
// kUnavailable if nothing listens there.
absl::StatusOr<UniqueFd> Connect(const std::string& directory, const std::string& name, int type,
                                 absl::Time deadline);

absl::StatusOr<ucred> PeerCredentials(int socket);

// Fails with NoRoomForPacket rather than wait.
absl::Status SendPacket(int socket, const std::string& bytes, std::span<const int> descriptors);
absl::Status NoRoomForPacket();
// Whether the peer has yet to read something that was sent to it.
bool HasUnreadPackets(int socket);
// Empty if no packet is waiting; kUnavailable once the peer has closed.
absl::StatusOr<std::optional<Packet>> ReceivePacket(int socket);

// False if `deadline` passed before `fd` had input or was closed by its peer.
bool WaitReadable(int fd, absl::Time deadline);
// The same for other events of poll().
bool WaitFor(int fd, int16_t events, absl::Time deadline);

}  // namespace symm

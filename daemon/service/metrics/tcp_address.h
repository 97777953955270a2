#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "platform/status.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

// Numeric, so that starting never waits for a name server.
struct TcpAddress {
  std::string ip;
  uint16_t port = 0;  // 0 lets the kernel choose.

  // Reads "127.0.0.1:80", "localhost:80" or "[::1]:80".
  static std::optional<TcpAddress> Parse(const std::string& text);

  bool operator==(const TcpAddress&) const = default;
  std::string Text() const;
  // The socket is non-blocking. `port` becomes the one that it got.
  absl::StatusOr<UniqueFd> Listen();
};

}  // namespace symm::daemon

#include "daemon/service/metrics/tcp_address.h"

#include <absl/strings/numbers.h>
#include <arpa/inet.h>
#include <sys/socket.h>

#include <cerrno>

namespace symm::daemon {
namespace {

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

bool IsV6(const std::string& ip) { return ip.find(':') != std::string::npos; }

std::optional<SocketAddress> Encode(const TcpAddress& address) {
  SocketAddress encoded{};
  if (inet_pton(AF_INET, address.ip.c_str(), &encoded.v4.sin_addr) == 1) {
    encoded.v4.sin_family = AF_INET;
    encoded.v4.sin_port = htons(address.port);
  } else if (inet_pton(AF_INET6, address.ip.c_str(), &encoded.v6.sin6_addr) == 1) {
    encoded.v6.sin6_family = AF_INET6;
    encoded.v6.sin6_port = htons(address.port);
  } else {
    return std::nullopt;
  }
  return encoded;
}

}  // namespace

std::optional<TcpAddress> TcpAddress::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(text.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return std::nullopt;
  }
  std::string ip = text.substr(0, colon);
  const bool bracketed = ip.starts_with('[') && ip.ends_with(']');
  if (bracketed != IsV6(ip)) return std::nullopt;
  if (bracketed) ip = ip.substr(1, ip.size() - 2);
  TcpAddress address{ip == "localhost" ? "127.0.0.1" : ip, static_cast<uint16_t>(port)};
  if (!Encode(address).has_value()) return std::nullopt;
  return address;
}

std::string TcpAddress::Text() const {
  return absl::StrFormat("%s:%d", IsV6(ip) ? "[" + ip + "]" : ip, port);
}

absl::StatusOr<UniqueFd> TcpAddress::Listen() {
  const std::string what = "listen on " + Text();
  std::optional<SocketAddress> encoded = Encode(*this);
  if (!encoded.has_value()) return SystemError(EINVAL, what);
  UniqueFd fd(socket(encoded->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  socklen_t size = sizeof(SocketAddress);
  if (!fd.valid() || setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(fd.get(), &encoded->any, size) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), &encoded->any, &size) != 0) {
    return SystemError(errno, what);
  }
  port = ntohs(IsV6(ip) ? encoded->v6.sin6_port : encoded->v4.sin_port);
  return fd;
}

}  // namespace symm::daemon

#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>

namespace symm::nccl {

// Where a bootstrap server listens. It travels in unique IDs, as bytes.
struct Endpoint {
  // On the interface that NCCL would choose, with no port or secret yet. Throws if there is none.
  static Endpoint OfThisNode();
  // For NCCL_COMM_ID. It is empty if the host is not known.
  static Endpoint Resolve(const std::string& host, int port);

  bool empty() const { return address.sin6_family == AF_UNSPEC; }
  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&address); }
  const sockaddr* raw() const { return reinterpret_cast<const sockaddr*>(&address); }
  socklen_t length() const {
    return address.sin6_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  }
  std::string ToString() const;

  sockaddr_in6 address = {};  // Or a sockaddr_in, in its first bytes.
  uint32_t unused = 0;
  uint64_t secret = 0;  // The server ignores whoever lacks it.
};

}  // namespace symm::nccl

#include "client/nccl/bootstrap/endpoint.h"

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>
#include <vector>

#include "client/nccl/communicator/errors.h"
#include "platform/environment.h"

namespace symm::nccl {
namespace {

Endpoint EndpointAt(const sockaddr& address) {
  Endpoint endpoint;
  endpoint.address.sin6_family = address.sa_family;
  std::memcpy(&endpoint.address, &address, endpoint.length());
  return endpoint;
}

// `list` is in the syntax of NCCL_SOCKET_IFNAME: prefixes, or names after "=", excluded after "^".
bool Selects(absl::string_view list, absl::string_view name) {
  const bool excludes = absl::ConsumePrefix(&list, "^");
  const bool exact = absl::ConsumePrefix(&list, "=");
  const std::vector<absl::string_view> entries = absl::StrSplit(list, ',', absl::SkipEmpty());
  return excludes != std::ranges::any_of(entries, [&](absl::string_view entry) {
           return exact ? name == entry : absl::StartsWith(name, entry);
         });
}

// Clusters often choose the interface in NCCL's files, which the environment overrides.
std::optional<std::string> NcclSetting(const char* name) {
  if (std::optional<std::string> value = env::Get(name)) return value;
  const std::string own =
      env::Get(env::kNcclConfigFile).value_or(env::Get(env::kHome).value_or("") + "/.nccl.conf");
  const std::string start = std::string(name) + "=";
  for (const char* path : {own.c_str(), "/etc/nccl.conf"}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(start) && line != start) return line.substr(start.size());
    }
  }
  return std::nullopt;
}

bool IsUsable(const ifaddrs& interface, const std::string& family) {
  if (interface.ifa_addr == nullptr || (interface.ifa_flags & IFF_RUNNING) == 0) return false;
  if (interface.ifa_addr->sa_family == AF_INET) return family != "AF_INET6";
  return interface.ifa_addr->sa_family == AF_INET6 && family != "AF_INET";
}

}  // namespace

Endpoint Endpoint::OfThisNode() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) Throw(kNcclSystemError, "getifaddrs: %s", std::strerror(errno));
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<std::string> choices = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};
  if (const auto chosen = NcclSetting(env::kNcclSocketInterface)) choices = {*chosen};
  const std::string family = NcclSetting(env::kNcclSocketFamily).value_or("");
  for (const std::string& choice : choices) {
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      if (IsUsable(*each, family) && Selects(choice, each->ifa_name))
        return EndpointAt(*each->ifa_addr);
    }
  }
  Throw(kNcclSystemError, "no network interface is up that %s allows", env::kNcclSocketInterface);
}

Endpoint Endpoint::Resolve(const std::string& host, int port) {
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(bare.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return {};
  const Endpoint endpoint = EndpointAt(*found->ai_addr);
  freeaddrinfo(found);
  return endpoint;
}

std::string Endpoint::ToString() const {
  char host[NI_MAXHOST] = "?";
  char port[NI_MAXSERV] = "?";
  getnameinfo(raw(), length(), host, sizeof(host), port, sizeof(port),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return absl::StrFormat("%s port %s", host, port);
}

}  // namespace symm::nccl

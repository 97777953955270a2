#include "daemon/cluster/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <array>

#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

constexpr size_t kMaxEndpoints = 16;

bool IsHost(const std::string& host) {
  if (host.size() > 2 && host.starts_with('[') && host.ends_with(']'))
    return host.find_first_not_of("0123456789abcdef:.", 1) == host.size() - 1;
  return CheckNodeName("host", host).ok();
}

absl::StatusOr<Endpoint> ParseEndpoint(const std::string& given) {
  Endpoint endpoint{"", absl::AsciiStrToLower(given)};
  std::string& address = endpoint.address;
  for (const std::string scheme : {"http", "https"}) {
    if (!address.starts_with(scheme + "://")) continue;
    endpoint.scheme = scheme;
    address.erase(0, scheme.size() + 3);
  }
  if (address.ends_with('/')) address.pop_back();
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon != std::string::npos && IsHost(address.substr(0, colon)) &&
      absl::SimpleAtoi(address.substr(colon + 1), &port) && port > 0 && port <= UINT16_MAX) {
    address = address.substr(0, colon + 1) + std::to_string(port);
    return endpoint;
  }
  return Invalid("%s is not an endpoint, such as https://etcd-1:2379 or 10.0.0.1:2379",
                 Quote(given));
}

}  // namespace

absl::StatusOr<std::vector<Endpoint>> ParseEndpoints(const std::string& text) {
  const std::vector<std::string> words =
      absl::StrSplit(text, absl::ByAnyChar(", \t"), absl::SkipEmpty());
  if (words.empty() || words.size() > kMaxEndpoints)
    return Invalid("has %d endpoints: give 1 to %d", words.size(), kMaxEndpoints);
  std::vector<Endpoint> endpoints;
  for (const std::string& word : words) {
    SYMM_ASSIGN_OR_RETURN(endpoints.emplace_back(), ParseEndpoint(word));
  }
  return endpoints;
}

absl::Status ClusterOptions::Check() const {
  if (endpoints.empty()) return absl::OkStatus();
  if (certificate.empty() != key.empty())
    return Invalid("etcd-cert and etcd-key go together: give both, or neither");
  for (const Endpoint& endpoint : endpoints) {
    if (endpoint.scheme != "http" || (ca.empty() && certificate.empty())) continue;
    return Invalid("etcd has %s, which would not use the certificates: write https://",
                   endpoint.Text());
  }
  if (lease < kShortestLease || lease > kLongestLease) {
    return Invalid("etcd-lease %s is out of range: use %s to %s", HumanDuration(lease),
                   HumanDuration(kShortestLease), HumanDuration(kLongestLease));
  }
  return CheckNodeName("node-name", NodeName());
}

std::string ClusterOptions::NodeName() const {
  if (!node.empty()) return node;
  std::array<char, kMaxNameBytes + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace symm::daemon

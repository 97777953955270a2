// How a daemon reaches the other nodes.
#pragma once

#include <absl/time/time.h>

#include <string>
#include <vector>

#include "platform/status.h"

namespace symm::daemon {

struct Endpoint {
  std::string scheme;   // "http", "https", or empty for TLS if there are certificates.
  std::string address;  // HOST:PORT.

  bool operator==(const Endpoint&) const = default;
  std::string Text() const { return scheme.empty() ? address : scheme + "://" + address; }
};

// Reads a list such as "https://a:2379, b:2379". The error follows the setting's name.
absl::StatusOr<std::vector<Endpoint>> ParseEndpoints(const std::string& text);

struct ClusterOptions {
  static constexpr absl::Duration kShortestLease = absl::Seconds(2);
  static constexpr absl::Duration kLongestLease = absl::Hours(1);

  std::vector<Endpoint> endpoints;  // None: the node stands alone.
  std::string node;                 // Empty: the host's name.
  std::string prefix = "/symm";
  absl::Duration lease = absl::Seconds(10);
  // PEM files. Each may be empty.
  std::string ca;
  std::string certificate;
  std::string key;

  // Whether they fit together. It opens no file: a node must serve its own ranks whatever is wrong
  // with those.
  absl::Status Check() const;
  std::string NodeName() const;
  bool UsesTls(const Endpoint& endpoint) const {
    return endpoint.scheme == "https" || !ca.empty() || !certificate.empty();
  }
};

}  // namespace symm::daemon

#pragma once

#include <string>

#include "daemon/cluster/options.h"

namespace symm::daemon {

// In PEM. Each is empty if its file is not set.
struct Certificates {
  std::string ca;
  std::string certificate;
  std::string key;
};

// Checks them too, since gRPC would say only that it could not connect.
absl::StatusOr<Certificates> ReadCertificates(const ClusterOptions& options);

}  // namespace symm::daemon

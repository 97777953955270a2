#pragma once

#include <grpcpp/security/credentials.h>

#include "daemon/cluster/options.h"

namespace symm::daemon {

// Reads the files that are set. It checks them too, since gRPC would say only that it could not
// connect.
absl::StatusOr<grpc::SslCredentialsOptions> ReadCertificates(const ClusterOptions& options);

}  // namespace symm::daemon

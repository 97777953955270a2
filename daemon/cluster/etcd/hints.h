#pragma once

#include <absl/status/status.h>
#include <absl/strings/match.h>

namespace symm::daemon {

// What to check after a call to etcd has failed so, as a clause to add to its message. It may be
// empty.
inline const char* HintFor(const absl::Status& failure, bool with_tls) {
  const auto says = [&](auto... any) { return (absl::StrContains(failure.message(), any) || ...); };
  if (says("certificate verify failed", "is not in peer certificate"))
    return "; its certificate must be in date, be signed by etcd-ca, and name that host";
  if (says("wrong version number")) return "; it does not speak TLS";
  if (says("etcdserver: permission denied", "etcdserver: user name"))
    return "; the user that etcd-cert names needs to read and write under etcd-prefix";
  if (absl::IsUnimplemented(failure) || says("HTTP/1"))
    return "; that is not etcd's port for clients";
  // Under TLS 1.3 a client is refused after its handshake, so whichever layer of gRPC next touches
  // the connection reports it.
  if (!says("Socket closed", "Transport closed", "reset by peer", "Broken pipe", "andshake",
            "read failed", "Unwrap failed", "Wrap failed")) {
    return "";
  }
  return with_tls ? "; if it is up, it does not speak TLS, or wants an etcd-cert that it trusts"
                  : "; if it is up, it may want TLS: write https://";
}

}  // namespace symm::daemon

#pragma once

#include <sys/socket.h>

#include <atomic>
#include <optional>

#include "daemon/core/clients/quotas.h"
#include "daemon/rpc/allowance.h"
#include "platform/unique_fd.h"

namespace symm::daemon {

enum class Listener : uint8_t { kChannel, kAdmin, kGrpc };

// A connection that has been let in.
struct Peer {
  UniqueFd socket;
  ucred credentials;
  Charge charge;  // Against the uid's quota.
};

// Answers request `id` on the handle channel.
absl::Status SendError(int socket, uint64_t id, const absl::Status& error);

// Decides who may connect, before anything is read from them. Thread-safe.
class Gate {
 public:
  Gate(const Quotas& quotas, std::optional<uid_t> only_uid);

  // A socket that is refused is closed; on a channel it is first told why.
  std::optional<Peer> Admit(UniqueFd socket, Listener listener);

  // Logs a client's misdeed: as a warning once a second, and otherwise at debug level.
  void Complain(const ucred& client, const absl::Status& cause);

 private:
  absl::StatusOr<Charge> Reserve(uid_t uid, Listener listener) const;

  const std::optional<uid_t> only_uid_;
  const Allowance channels_;
  const Allowance grpc_sockets_;
  std::atomic<int64_t> last_warning_{-1};  // In seconds.
};

}  // namespace symm::daemon

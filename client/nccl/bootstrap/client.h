#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/nccl/bootstrap/endpoint.h"
#include "client/nccl/bootstrap/protocol.h"
#include "client/nccl/communicator/errors.h"
#include "platform/fork_guard.h"

namespace symm::nccl {

// One rank's side of one topic of the bootstrap's protocol. Destroying it hangs up.
class BootstrapClient {
 public:
  using Records = std::vector<std::string>;  // By rank.

  // The server cannot be reached, or has gone.
  class Unreachable : public Failure {
   public:
    using Failure::Failure;
  };

  explicit BootstrapClient(const Endpoint& server) : server_(server) {}

  // Its secret and length are filled in. It is sent by Poll.
  void Post(Request request, const std::string& record);
  // Gives nothing if the answer has not come in time. Throws the ranks' problem, or Unreachable,
  // after which it connects again.
  std::optional<Records> Poll(std::chrono::milliseconds wait);

 private:
  void Connect();
  std::optional<Records> Parse();
  [[noreturn]] void Lose(const std::string& cause);

  const Endpoint server_;
  std::optional<GuardedFd> socket_;
  int size_ = 0;
  std::string posted_;
  std::string unsent_;
  std::string received_;
};

}  // namespace symm::nccl

#pragma once

#include <list>
#include <optional>
#include <string>
#include <thread>

#include "client/nccl/bootstrap/endpoint.h"
#include "client/nccl/bootstrap/protocol.h"
#include "platform/fork_guard.h"

namespace symm::nccl {

// Serves the bootstrap's protocol, on a thread of its own.
class BootstrapServer {
 public:
  // The one that serves all this process's IDs and communicators. It starts when first asked for,
  // and is never stopped. Throws.
  static Endpoint OfThisProcess();

  // A port that is given is NCCL_COMM_ID's, and is closed before the real NCCL needs it. Throws.
  explicit BootstrapServer(const Endpoint& endpoint);
  BootstrapServer(const BootstrapServer&) = delete;
  BootstrapServer& operator=(const BootstrapServer&) = delete;
  ~BootstrapServer();

 private:
  struct Connection {
    explicit Connection(UniqueFd accepted) : socket(std::move(accepted)) {}

    GuardedFd socket;
    std::string unread;
    std::optional<Request> request;
    std::string record;
    bool answered = false;
  };

  void Serve();
  void Accept();
  // False if the connection is to be closed.
  bool Read(Connection& connection);
  // Answers the topic's ranks, if there is anything to tell them. `gone` is one that has hung up.
  void Review(uint64_t topic, const Connection* gone);

  Endpoint endpoint_;
  const bool borrows_port_;
  UniqueFd stop_;
  std::optional<GuardedFd> listener_;
  std::list<Connection> connections_;
  std::thread thread_;
};

}  // namespace symm::nccl

#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "client/nccl/abi.h"
#include "client/nccl/bootstrap/endpoint.h"
#include "client/nccl/bootstrap/protocol.h"
#include "platform/fork_guard.h"

namespace symm::nccl {

// Serves the bootstrap's protocol, on a thread of its own.
class BootstrapServer {
 public:
  // On a port that the kernel chooses. Throws.
  explicit BootstrapServer(const Endpoint& endpoint) : BootstrapServer(endpoint, 0) {}
  // At NCCL_COMM_ID's address, for one communicator of that size. Anyone can derive its secret, so
  // it takes few more connections than that. It frees the port before the real NCCL needs it.
  BootstrapServer(const Endpoint& endpoint, int only_size);
  BootstrapServer(const BootstrapServer&) = delete;
  BootstrapServer& operator=(const BootstrapServer&) = delete;
  ~BootstrapServer();

  const Endpoint& endpoint() const { return endpoint_; }

 private:
  struct Connection {
    explicit Connection(UniqueFd accepted) : socket(std::move(accepted)) {}

    GuardedFd socket;
    std::string unread;
    std::optional<Request> request;
    std::string record;
    std::optional<NcclResult> answer;
  };

  void Serve();
  void Accept();
  // False if the connection is to be closed.
  bool Read(Connection& connection);
  void NoteDeparture(const Connection& connection);
  // Answers the topic's ranks, if there is anything to tell them.
  void Review(uint64_t topic);

  Endpoint endpoint_;
  const int only_size_;  // Or 0.
  UniqueFd stop_;
  std::optional<GuardedFd> listener_;
  std::list<Connection> connections_;
  std::map<uint64_t, Request> departed_;  // By topic, the first rank to leave without the records.
  std::thread thread_;
};

}  // namespace symm::nccl

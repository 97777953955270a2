#pragma once

#include <absl/time/time.h>

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "platform/fork_guard.h"
#include "platform/unix_socket.h"
#include "symm/v1/messages.pb.h"

namespace symm::client {

// Both sockets to one daemon. Thread-safe, and no call waits for ever. daemon.proto and
// channel.proto describe the calls.
class Connection {
 public:
  // kUnavailable if no daemon serves that directory.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(const std::string& runtime_dir,
                                                          const std::string& job_key);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  uint64_t client_id() const { return client_id_; }

  absl::StatusOr<std::vector<uint64_t>> Deposit(std::span<const int> descriptors);
  absl::StatusOr<std::vector<UniqueFd>> Fetch(const v1::ChannelRequest::Fetch& fetch);

  absl::StatusOr<v1::JoinReply> Join(const v1::JoinRequest& request);
  absl::StatusOr<v1::JoinReply> Split(const v1::SplitRequest& request);
  absl::Status Leave(const v1::MemberId& member);
  absl::Status Abort(const v1::MemberId& member);
  absl::StatusOr<v1::RendezvousReply> Rendezvous(const v1::RendezvousRequest& request);
  absl::Status Confirm(const v1::ConfirmRequest& request, absl::Duration timeout);
  absl::StatusOr<v1::MulticastReply> Multicast(const v1::MulticastRequest& request);
  absl::StatusOr<v1::ReleaseReply> Release(const v1::ReleaseRequest& request);

  absl::StatusOr<v1::StatusReply> GetStatus();
  absl::StatusOr<v1::GroupsReply> ListGroups();
  absl::StatusOr<v1::AllocationsReply> ListAllocations();
  absl::StatusOr<v1::ClientsReply> ListClients();

 private:
  struct Rpc;
  struct Answer {
    v1::ChannelReply reply;
    std::vector<UniqueFd> descriptors;
  };

  Connection(std::string runtime_dir, UniqueFd channel);

  absl::StatusOr<Answer> Ask(v1::ChannelRequest request, std::span<const int> descriptors);
  // `wait` is how long the daemon may rightly hold the call for other ranks.
  template <typename Reply, typename Method, typename Request>
  absl::StatusOr<Reply> Call(Method method, const Request& request,
                             absl::Duration wait = absl::ZeroDuration());
  absl::Status Broken(const absl::Status& cause) const;
  absl::Status Silent() const;

  const std::string runtime_dir_;
  const UniqueFd channel_;
  const ForkGuard channel_guard_;
  std::string token_;
  uint64_t client_id_ = 0;
  std::unique_ptr<Rpc> rpc_;
  std::mutex channel_mutex_;  // One request at a time.
  uint64_t last_request_ = 0;
};

}  // namespace symm::client

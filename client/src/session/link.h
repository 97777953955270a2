#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "platform/fork_guard.h"
#include "platform/unix_socket.h"
#include "symm/v1/listings.pb.h"
#include "symm/v1/recovery.pb.h"

namespace symm::client {

// Where a daemon is, and who calls it.
struct Address {
  std::string runtime_dir;
  std::string job_key;
  uint64_t instance = 0;
  absl::Duration patience;  // For what needs no other rank, and for a daemon that is away.
  std::optional<uid_t> daemon_uid = {};  // Unset: see CheckDaemon.
  std::optional<std::string> admin_dir = {};
};

// Both sockets to one run of one daemon. Tickets, and set-ups under way, last only as long.
// Thread-safe, and no call waits for ever. daemon.proto and channel.proto describe the calls.
class Link {
 public:
  // kUnavailable if no daemon serves that directory.
  static absl::StatusOr<std::unique_ptr<Link>> Open(const Address& address);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // Whether the daemon has hung up. True by the time that a call fails for that reason.
  bool broken() const { return broken_; }
  absl::Status Lost() const;
  bool across_nodes() const { return across_nodes_; }
  // Returns whether it has.
  bool AwaitHangUp(absl::Time deadline);
  void HangUp(bool farewell);

  absl::StatusOr<std::vector<uint64_t>> Deposit(std::span<const int> descriptors);
  absl::StatusOr<uint64_t> Deposit(int descriptor);
  absl::StatusOr<std::vector<UniqueFd>> Fetch(const v1::ChannelRequest::Fetch& fetch);

  absl::StatusOr<v1::JoinReply> Join(const v1::JoinRequest& request);
  absl::StatusOr<v1::JoinReply> Shrink(const v1::JoinRequest& request);
  absl::StatusOr<v1::JoinReply> Split(const v1::SplitRequest& request);
  absl::Status Leave(const v1::MemberId& member);
  absl::Status Abort(const v1::MemberId& member);
  absl::StatusOr<v1::RendezvousReply> Rendezvous(const v1::RendezvousRequest& request);
  absl::Status Confirm(const v1::ConfirmRequest& request, absl::Duration timeout);
  absl::StatusOr<v1::MulticastReply> Multicast(const v1::MulticastRequest& request);
  absl::StatusOr<v1::ReleaseReply> Release(const v1::ReleaseRequest& request);
  absl::Status Announce(const v1::AnnounceRequest& request);
  absl::StatusOr<v1::ClaimReply> ClaimRetained(const v1::RetainedBuffer& wanted);
  absl::Status KeepRetained(const v1::KeepRequest& request);
  absl::Status DropRetained(const v1::Selector& selector);

  absl::Status AbortGroup(const v1::Selector& selector);
  absl::StatusOr<v1::WatchReply> Watch(const v1::WatchRequest& request);
  absl::StatusOr<v1::StatusReply> GetStatus();
  absl::StatusOr<v1::GroupsReply> ListGroups(const std::string& name = "");
  absl::StatusOr<v1::AllocationsReply> ListAllocations();
  absl::StatusOr<v1::ClientsReply> ListClients();
  absl::StatusOr<v1::RetainedReply> ListRetained();
  absl::StatusOr<v1::NodesReply> ListNodes();

 private:
  struct Rpc;
  struct Answer {
    v1::ChannelReply reply;
    std::vector<UniqueFd> descriptors;
  };

  Link(Address address, UniqueFd channel);

  absl::StatusOr<Answer> Ask(v1::ChannelRequest request, std::span<const int> descriptors);
  // `wait` is how long the daemon may rightly hold the call for other ranks.
  template <typename Reply, typename Method, typename Request>
  absl::StatusOr<Reply> Call(Method method, const Request& request,
                             absl::Duration wait = absl::ZeroDuration());
  absl::Status OfTransport(const absl::Status& cause);
  absl::Status Silent() const;

  const Address address_;
  const GuardedFd channel_;
  std::string token_;
  bool across_nodes_ = false;
  std::unique_ptr<Rpc> rpc_;
  std::atomic<bool> broken_{false};
  std::mutex channel_mutex_;  // One request at a time.
  uint64_t last_request_ = 0;
};

}  // namespace symm::client

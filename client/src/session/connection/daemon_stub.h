#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "platform/fork_guard.h"
#include "platform/mutex.h"
#include "platform/unix_socket.h"
#include "symm/v1/exports.pb.h"
#include "symm/v1/listings.pb.h"
#include "symm/v1/recovery.pb.h"

namespace symm::client {

// Where a daemon is, and who calls it.
struct DaemonAddress {
  std::string runtime_dir;
  std::string job_key;
  uint64_t instance = 0;
  absl::Duration patience;  // For what needs no other rank, and for a daemon that is away.
  std::optional<uid_t> daemon_uid = {};  // Unset: see CheckDaemon.
  std::optional<std::string> admin_dir = {};
  bool is_private = false;        // Whether some job of this user's started the daemon.
  std::stop_source closing = {};  // Ends every wait on its stubs. Copies share it.
  bool may_start = false;         // A private one.
};

// How long the daemon may rightly hold a call for other ranks.
struct WaitLimit {
  absl::Duration timeout = {};
  absl::Duration more = {};  // After the timeout.
  uint64_t group_id = 0;     // With the key, as in ChannelRequest.Overdue.
  uint64_t key = 0;
  const std::stop_token* until = nullptr;  // In place of the rest.
};

// Both sockets to one run of one daemon. Tickets, and set-ups under way, last only as long.
// Thread-safe. No call waits for ever, or counts the time for which this process is suspended.
// daemon.proto and channel.proto describe the calls.
class DaemonStub {
 public:
  // kUnavailable if no daemon serves that directory.
  static absl::StatusOr<std::unique_ptr<DaemonStub>> Open(const DaemonAddress& address);
  DaemonStub(const DaemonStub&) = delete;
  DaemonStub& operator=(const DaemonStub&) = delete;
  ~DaemonStub();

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

  // These two do not wait for a daemon that is stopped, which will act on them when it runs.
  absl::Status Leave(const v1::MemberId& member, bool keeps_windows = false);
  absl::Status Abort(const v1::MemberId& member);
  absl::Status Withdraw(const v1::ChannelRequest::Withdraw& withdrawal);
  // By its return, the daemon has seen every hang-up that came before the call.
  absl::Status Synchronize();

  absl::StatusOr<v1::JoinReply> Join(const v1::JoinRequest& request);
  absl::StatusOr<v1::JoinReply> Shrink(const v1::JoinRequest& request);
  absl::StatusOr<v1::JoinReply> Split(const v1::SplitRequest& request);
  absl::StatusOr<v1::RendezvousReply> Rendezvous(const v1::RendezvousRequest& request);
  absl::Status Confirm(const v1::ConfirmRequest& request, absl::Duration timeout);
  absl::StatusOr<v1::MulticastReply> Multicast(const v1::MulticastRequest& request);
  absl::StatusOr<v1::ReleaseReply> Release(const v1::ReleaseRequest& request);
  // The one call that waits without a limit, until `stop` is requested.
  absl::StatusOr<v1::ExportsReply> ExchangeExports(const v1::ExportsRequest& request,
                                                   const std::stop_token& stop);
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
  struct OpenCall;
  class Wait;
  struct Answer {
    v1::ChannelReply reply;
    std::vector<UniqueFd> descriptors;
  };

  DaemonStub(DaemonAddress address, UniqueFd channel);

  absl::Status Send(const v1::ChannelRequest& request, std::span<const int> descriptors = {});
  absl::StatusOr<Answer> Ask(v1::ChannelRequest request, std::span<const int> descriptors = {});
  absl::Status GiveUp(const v1::ChannelRequest& request);
  // The gRPC connection, which is made again if it is still `dropped`.
  absl::StatusOr<std::shared_ptr<Rpc>> Dial(const Rpc* dropped = nullptr);
  template <typename Reply, typename Method, typename Request>
  absl::StatusOr<Reply> Call(Method method, const Request& request, const WaitLimit& limit = {});
  // Makes the call that `start` starts, and again if only the gRPC connection has gone.
  absl::Status Exchange(absl::FunctionRef<void(Rpc&, OpenCall&)> start, const WaitLimit& limit);
  absl::Status Await(OpenCall& call, const WaitLimit& limit);
  absl::Status OfTransport(const absl::Status& cause);
  absl::Status Silent();

  const DaemonAddress address_;
  const GuardedFd channel_;
  std::string token_;
  bool across_nodes_ = false;
  std::atomic<pid_t> daemon_pid_{0};  // 0 if this process cannot see it.
  std::atomic<bool> broken_{false};
  std::atomic<bool> silent_{false};  // Whether the latest wait for an answer was in vain.
  Mutex rpc_mutex_;
  std::shared_ptr<Rpc> rpc_ SYMM_GUARDED_BY(rpc_mutex_);
  std::timed_mutex channel_mutex_;  // One request with a reply at a time.
  std::atomic<uint64_t> last_request_{0};
};

}  // namespace symm::client

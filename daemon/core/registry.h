#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/core/inspect/watchers.h"
#include "daemon/core/replication/replicator.h"
#include "daemon/core/restart/recovery.h"
#include "daemon/core/state.h"
#include "platform/mutex.h"

namespace symm::daemon {

// What one daemon passes to the next.
struct SavedState {
  // Names an unbroken record of which clients are alive. A client of a group that was formed under
  // the same ID, and that is not in `absent`, has gone.
  uint64_t id = 0;
  std::set<Process> absent = {};  // The earlier daemon's clients. Each is owed a call of Exited.
  Counters* counters = nullptr;   // Null: start from 0. It must outlive the registry.
};

// The way into the daemon's state machine. It takes the lock, finds the caller, and passes the call
// to the part that owns the state. daemon.proto describes the requests and their errors.
//
// It has no socket, thread or clock of its own, and never blocks: a request that must wait for
// other ranks leaves its Reply here.
//
// Thread-safe. Replies run on the thread of the call that settled them, with no lock held.
class Registry {
 public:
  struct Caller {
    ClientId client;
    uid_t uid;
  };

  explicit Registry(Hooks hooks, const Quotas& quotas = {}, SavedState saved = {});

  // Fails what is overdue, and returns when to call again. Any call given the time can make that
  // sooner.
  absl::Time Expire(absl::Time now);
  // Answers every waiting request with Stopping, and refuses new ones. Kernels under way are not
  // disturbed, and neither is what Hooks::keep has stored.
  void Close();
  static absl::Status Stopping() { return absl::UnavailableError("symmd is stopping"); }
  // Nothing changes, and no ID is given out, while the result lives.
  std::unique_lock<std::mutex> Pause() const { return std::unique_lock<std::mutex>(mutex_); }

  // ---- clients/ ----

  absl::StatusOr<ClientId> Connect(Client client);
  // Every rank that the client still holds is lost. If its process `may_linger`, with kernels that
  // still run, its memory is not given to others until Exited. Returns whether that is awaited.
  bool Disconnect(ClientId client, absl::Time now, bool may_linger = false);
  void Exited(const Process& process, absl::Time now);
  absl::StatusOr<Caller> Authenticate(const std::string& token) const;
  // A request spends the tickets that it names, even if it fails.
  absl::StatusOr<std::vector<uint64_t>> Deposit(ClientId client, std::vector<UniqueFd> descriptors);

  // ---- groups/ ----

  void Join(ClientId client, const v1::JoinRequest& request, absl::Time now,
            Reply<v1::JoinReply> reply);
  void Shrink(ClientId client, const v1::JoinRequest& request, absl::Time now,
              Reply<v1::JoinReply> reply);
  void Split(ClientId client, const v1::SplitRequest& request, absl::Time now,
             Reply<v1::JoinReply> reply);
  absl::Status Leave(ClientId client, const v1::MemberId& member, absl::Time now,
                     bool keeps_windows = false);
  absl::Status Abort(ClientId client, const v1::MemberId& member, absl::Time now);
  absl::Status AbortGroup(ClientId client, const v1::Selector& selector, absl::Time now);
  void Withdraw(ClientId client, const v1::ChannelRequest::Withdraw& request, absl::Time now);
  void NoteOverdue(ClientId client, const v1::ChannelRequest::Overdue& request, absl::Time now);

  // ---- windows/ ----

  void Offer(ClientId client, const v1::RendezvousRequest& request, absl::Time now,
             Reply<v1::RendezvousReply> reply);
  absl::StatusOr<std::vector<UniqueFd>> Fetch(ClientId client,
                                              const v1::ChannelRequest::Fetch& request);
  void Confirm(ClientId client, const v1::ConfirmRequest& request, Reply<v1::Empty> reply);
  void Multicast(ClientId client, const v1::MulticastRequest& request, absl::Time now,
                 Reply<v1::MulticastReply> reply);
  void DeliverMulticast(const MulticastOrder& order, const MulticastResult& result);
  absl::StatusOr<v1::ReleaseReply> Release(ClientId client, const v1::ReleaseRequest& request);
  void ExchangeExports(ClientId client, const v1::ExportsRequest& request,
                       Reply<v1::ExportsReply> reply);

  // ---- retained/ ----

  absl::StatusOr<v1::ClaimReply> ClaimRetained(ClientId client, const v1::RetainedBuffer& wanted);
  absl::Status KeepRetained(ClientId client, const v1::KeepRequest& request);
  absl::Status DropRetained(ClientId client, const v1::Selector& selector);

  // ---- restart/ ----

  absl::Status Announce(ClientId client, const v1::AnnounceRequest& request, absl::Time now);
  absl::Status Restore(const v1::RetainedRecord& record, UniqueFd descriptor, absl::Time now);

  // ---- replication/ ----

  // Once it has a node's name, groups under a job key may span nodes.
  void SetCluster(v1::NodesReply cluster);
  bool Spans(const Namespace& space) const;
  Snapshot TakeSnapshot(absl::Time now);
  // Runs `input` under the lock, for what other nodes have said.
  void Replicate(absl::Time now, absl::FunctionRef<void(Replicator&)> input);

  // ---- inspect/ ----

  // `list` is one of inspect/listing.h. The viewer may be kDaemon.
  template <typename Message, typename... Parameters, typename... Arguments>
  absl::StatusOr<Message> List(ClientId viewer, absl::Time now,
                               Message (*list)(const State&, ClientId, absl::Time, Parameters...),
                               const Arguments&... arguments) const {
    const MutexLock lock(mutex_);
    if (viewer != kDaemon && state_.clients.Find(viewer) == nullptr) return NoSuchClient();
    return list(state_, viewer, now, arguments...);
  }
  void Watch(ClientId client, const v1::WatchRequest& request, absl::Time now,
             Reply<v1::WatchReply> reply);

 private:
  class Transaction;

  absl::Status NoSuchClient() const SYMM_REQUIRES(mutex_);
  absl::StatusOr<Client*> FindCaller(ClientId client) SYMM_REQUIRES(mutex_);
  // Calls handle(state, caller, arguments..., reply), and replies with its error if it has one.
  template <typename Handle, typename Message, typename... Arguments>
  void Dispatch(Handle handle, ClientId client, Reply<Message>& reply,
                const Arguments&... arguments) SYMM_REQUIRES(mutex_);
  // Does whatever has become possible since a rank came or went.
  void Settle(absl::Time now) SYMM_REQUIRES(mutex_);

  mutable Mutex mutex_;
  Counters own_counters_ SYMM_GUARDED_BY(mutex_);
  State state_ SYMM_GUARDED_BY(mutex_);
  Recovery recovery_ SYMM_GUARDED_BY(mutex_);
  Replicator replicator_ SYMM_GUARDED_BY(mutex_){state_};
  Watchers watchers_ SYMM_GUARDED_BY(mutex_){state_};
  bool closed_ SYMM_GUARDED_BY(mutex_) = false;
};

}  // namespace symm::daemon

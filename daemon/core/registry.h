#pragma once

#include <absl/time/time.h>

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "daemon/core/generations.h"
#include "daemon/core/outlook.h"
#include "daemon/core/state.h"
#include "daemon/core/watchers.h"
#include "symm/v1/channel.pb.h"

namespace symm::daemon {

// What one daemon passes to the next.
struct Inheritance {
  // Names an unbroken record of which clients are alive. A client of a group that was formed under
  // the same ledger, and that is not in `absent`, has gone.
  uint64_t ledger = 0;
  std::set<Process> absent = {};  // The earlier daemon's clients. Each is owed a call of Exited.
  Counters* counters = nullptr;   // Null: start from 0. It must outlive the registry.
};

// The daemon's state machine. It has no socket, thread or clock of its own, and never blocks:
// a request that must wait for other ranks leaves its Reply here. daemon.proto lists the errors.
//
// Thread-safe. Replies run on the thread of the call that settled them, with no lock held.
class Registry {
 public:
  static constexpr size_t kMaxDeposits = 1024;

  struct Caller {
    ClientId client;
    uid_t uid;
  };

  explicit Registry(Hooks hooks, const Quotas& quotas = {}, Inheritance inheritance = {});

  // ---- Clients: registry.cc ----

  absl::StatusOr<ClientId> Connect(Client client);
  // Every rank that the client still holds is lost. If its process `may_linger`, with kernels that
  // still run, its memory is not given to others until Exited. Returns whether that is awaited.
  bool Disconnect(ClientId client, absl::Time now, bool may_linger = false);
  void Exited(const Process& process, absl::Time now);
  absl::StatusOr<Caller> Authenticate(const std::string& token) const;

  // A request spends the tickets that it names, even if it fails.
  absl::StatusOr<std::vector<uint64_t>> Deposit(ClientId client, std::vector<UniqueFd> descriptors);
  absl::StatusOr<std::vector<UniqueFd>> Fetch(ClientId client,
                                              const v1::ChannelRequest::Fetch& request);
  void Watch(ClientId client, const v1::WatchRequest& request, absl::Time now,
             Reply<v1::WatchReply> reply);

  // Fails what is overdue, and returns when to call again. Any call given the time can make that
  // sooner.
  absl::Time Expire(absl::Time now);
  // Answers every waiting request with Stopping, and refuses new ones. Kernels under way are not
  // disturbed, and neither is what Hooks::keep has stored.
  void Close();
  static absl::Status Stopping();
  // Nothing changes, and no ID is given out, while the result lives.
  std::unique_lock<std::mutex> Pause() const { return std::unique_lock(mutex_); }

  // `list` is one of daemon/core/listing.h. The viewer may be kDaemon.
  template <typename Message, typename... Parameters, typename... Arguments>
  absl::StatusOr<Message> List(ClientId viewer, absl::Time now,
                               Message (*list)(const State&, ClientId, absl::Time, Parameters...),
                               const Arguments&... arguments) const {
    const std::scoped_lock lock(mutex_);
    if (viewer != kDaemon) SYMM_RETURN_IF_ERROR(CheckClient(viewer));
    return list(state_, viewer, now, arguments...);
  }

  // ---- Groups: registry_groups.cc ----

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

  // ---- Giving up a set-up: registry_withdrawal.cc ----

  // Both ignore what makes no sense, since nobody waits for an answer.
  void Withdraw(ClientId client, const v1::ChannelRequest::Withdraw& withdrawal, absl::Time now);
  // Lets the next Expire fail that set-up, if the client keeps time.
  void NoteOverdue(ClientId client, const v1::ChannelRequest::Overdue& overdue, absl::Time now);

  // ---- Windows: registry_windows.cc ----

  void Offer(ClientId client, const v1::RendezvousRequest& request, absl::Time now,
             Reply<v1::RendezvousReply> reply);
  void Confirm(ClientId client, const v1::ConfirmRequest& request, Reply<v1::Empty> reply);
  void Multicast(ClientId client, const v1::MulticastRequest& request, absl::Time now,
                 Reply<v1::MulticastReply> reply);
  // An object that nobody waits for any more is dropped.
  void DeliverMulticast(const MulticastOrder& order, const MulticastResult& result);
  absl::StatusOr<v1::ReleaseReply> Release(ClientId client, const v1::ReleaseRequest& request);
  void ExchangeExports(ClientId client, const v1::ExportsRequest& request,
                       Reply<v1::ExportsReply> reply);

  // ---- Retained buffers: registry_retained.cc ----

  absl::StatusOr<v1::ClaimReply> ClaimRetained(ClientId client, const v1::RetainedBuffer& wanted);
  absl::Status KeepRetained(ClientId client, const v1::KeepRequest& request);
  absl::Status DropRetained(ClientId client, const v1::Selector& selector);
  // Takes over what an earlier daemon gave to Hooks::keep.
  absl::Status Restore(const v1::RetainedRecord& record, UniqueFd descriptor, absl::Time now);

  // ---- After a restart: registry_restart.cc ----

  absl::Status Announce(ClientId client, const v1::AnnounceRequest& request, absl::Time now);

  // ---- Across nodes: registry_nodes.cc ----

  // Once it has a node's name, groups under a job key may span nodes.
  void NoteCluster(v1::NodesReply cluster);
  bool Spans(const Namespace& space) const;
  Outlook Look(absl::Time now);
  // Gives that attempt the ranks that wait on other nodes. Returns the roster if it is now complete
  // and rank 0 is here, which makes it this daemon's to found.
  std::optional<v1::Charter> HearOfJoin(const QualifiedName& name, uint64_t attempt,
                                        const Applications& others, absl::Time now);
  void RefuseJoin(const QualifiedName& name, uint64_t attempt, const absl::Status& cause,
                  absl::Time now);
  // Makes the group, if the ranks that the charter seats on this node are all waiting.
  bool Adopt(const QualifiedName& name, const v1::Charter& charter, const std::string& secret,
             absl::Time now);
  void HearFromNodes(const GroupKey& key, const Shares& shares, absl::Time now);
  void NoteFate(const GroupKey& key, const std::string& node, NodeFate fate, absl::Time now);

 private:
  class Transaction;

  absl::Status CheckClient(ClientId client) const;
  absl::StatusOr<Group*> FindGroup(ClientId client, const v1::MemberId& member);
  absl::StatusOr<UniqueFd> Redeem(ClientId client, uint64_t ticket);
  absl::StatusOr<std::unique_ptr<SharedMapping>> RedeemPage(ClientId client, uint64_t ticket,
                                                            Outbox& outbox);
  // Does whatever has become possible since a rank came or went.
  void Tidy(absl::Time now, Outbox& outbox);
  bool IsOver(const Group& group) const;
  void ForgetGroups(Outbox& outbox);

  // The name that a join, or a regrouping, asks for. The client must exist.
  QualifiedName NameOf(ClientId client, const v1::JoinRequest& request) const;
  absl::StatusOr<Member> NewMember(ClientId client, const v1::JoinRequest& request, Outbox& outbox);
  absl::Status CheckVacant(const QualifiedName& name, int rank) const;
  // A new one, if that rank has already heard of a withdrawal from the one that is there.
  Formation& OpenFormation(const QualifiedName& name, int rank, absl::Time now, Outbox& outbox);
  absl::StatusOr<Member> Admit(ClientId client, const v1::JoinRequest& request, absl::Time now,
                               Outbox& outbox);
  absl::StatusOr<Group*> EndGeneration(ClientId client, const v1::JoinRequest& request,
                                       Outbox& outbox);
  const Group* Latest(const QualifiedName& name) const;
  void Settle(const QualifiedName& name, Formation& formation, absl::Time now, Outbox& outbox);
  uint64_t LastGeneration(const QualifiedName& name) const;
  // `identity` has only the generation and the secret, and `members` only other nodes' ranks.
  void Found(const QualifiedName& name, Group::Identity identity, std::vector<Member> members,
             Formation& formation, absl::Time now, Outbox& outbox);
  // For what comes of a split or a shrink: settles it, or has it wait for its other nodes.
  void Descend(const Group& parent, Formation formation, absl::Time now, Outbox& outbox);
  // Fails it if a rank that it waits for can no longer come.
  void CheckOrigin(const Namespace& space, Formation& formation) const;
  // Adds what may have kept the ranks of other nodes away.
  absl::Status Explained(const absl::Status& verdict, const Namespace& space) const;

  // Returns whether the rank was waiting for a new group, or had its seat in one.
  bool WithdrawFromNewGroup(ClientId client, const v1::ChannelRequest::Withdraw& withdrawal,
                            absl::Time now, Outbox& outbox);
  // For a join, or a regrouping of `old`, whose request never came.
  void Decline(ClientId client, const v1::ChannelRequest::Withdraw& withdrawal, Group* old,
               absl::Time now, Outbox& outbox);
  // Up to when its deadline may count as passed.
  absl::Time WaitedUntil(const Formation& formation, absl::Time now) const;
  absl::Time WaitedUntil(const Group& group, absl::Time now) const;

  Group::Obstacle ObstacleIn(const Namespace& space) const;

  Vault::Owner AsOwner(ClientId client) const;
  absl::Status Keep(ClientId client, const v1::KeepRequest& request, Outbox& outbox);

  absl::Status Hear(ClientId client, const v1::AnnounceRequest::Membership& membership,
                    absl::Time now, Outbox& outbox);
  absl::Status Hear(ClientId client, const v1::AnnounceRequest::Windows& windows);
  absl::Status Believe(ClientId client, const v1::AnnounceRequest::Done& done, absl::Time now,
                       Outbox& outbox);
  // Settles the seats of unknown ranks, as far as the daemon can yet.
  void Reconcile(Group& group, Outbox& outbox);
  std::optional<Arrival> TakeRepeatOf(const Group& group, const Member& member);

  const uint64_t ledger_;
  mutable std::mutex mutex_;  // Guards everything below.
  State state_;
  Watchers watchers_{state_};
  std::map<std::string, ClientId> tokens_;
  std::map<Process, ClientId> processes_;
  std::set<Process> absent_;
  Generations generations_;
  std::vector<std::pair<QualifiedName, Outlook::Refusal>> refusals_;
  Counters own_counters_;
  Counters& counters_;
  uint64_t next_ticket_ = 1;
  bool closed_ = false;
};

}  // namespace symm::daemon

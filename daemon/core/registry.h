#pragma once

#include <absl/time/time.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/core/reply.h"
#include "daemon/core/state.h"
#include "symm/v1/channel.pb.h"

namespace symm::daemon {

// The daemon's state machine. It has no socket, thread or clock of its own, and never blocks:
// a request that must wait for other ranks leaves its Reply here. daemon.proto lists the errors.
//
// Thread-safe. Replies run on the thread of the call that settled them, with no lock held.
class Registry {
 public:
  static constexpr size_t kMaxDeposits = 1024;
  // How many names' generations are remembered once nobody uses them.
  static constexpr size_t kRememberedNames = 4096;

  // Told, under the lock, of what an operator would want logged.
  using Journal = std::function<void(const std::string& event)>;

  // Called with no lock held. It must not block; the result comes through DeliverMulticast.
  using MulticastMaker = std::function<void(const MulticastOrder&)>;

  Registry(Journal journal, Disposer dispose, MulticastMaker make_multicast)
      : journal_(std::move(journal)),
        dispose_(std::move(dispose)),
        make_multicast_(std::move(make_multicast)) {}

  absl::StatusOr<ClientId> Connect(Client client);
  // Every rank that the client still holds is lost.
  void Disconnect(ClientId client, absl::Time now);
  absl::StatusOr<ClientId> Authenticate(const std::string& token) const;

  absl::StatusOr<std::vector<uint64_t>> Deposit(ClientId client, std::vector<UniqueFd> descriptors);
  absl::StatusOr<std::vector<UniqueFd>> Fetch(ClientId client,
                                              const v1::ChannelRequest::Fetch& request);

  // A request spends the tickets that it names, even if it fails.
  void Join(ClientId client, const v1::JoinRequest& request, absl::Time now,
            Reply<v1::JoinReply> reply);
  void Split(ClientId client, const v1::SplitRequest& request, absl::Time now,
             Reply<v1::JoinReply> reply);
  void Offer(ClientId client, const v1::RendezvousRequest& request, absl::Time now,
             Reply<v1::RendezvousReply> reply);
  void Confirm(ClientId client, const v1::ConfirmRequest& request, Reply<v1::Empty> reply);
  void Multicast(ClientId client, const v1::MulticastRequest& request, absl::Time now,
                 Reply<v1::MulticastReply> reply);
  // An object that nobody waits for any more is dropped.
  void DeliverMulticast(const MulticastOrder& order, const MulticastResult& result);
  absl::StatusOr<v1::ReleaseReply> Release(ClientId client, const v1::ReleaseRequest& request);
  absl::Status Leave(ClientId client, const v1::MemberId& member);
  absl::Status Abort(ClientId client, const v1::MemberId& member);

  // Fails what is overdue, and returns when to call again. Any call given the time can make that
  // sooner.
  absl::Time Expire(absl::Time now);
  // Answers every waiting request and refuses new ones. Kernels under way are not disturbed.
  void Close();

  // `list` is one of daemon/core/listing.h.
  template <typename Message>
  absl::StatusOr<Message> List(ClientId client, absl::Time now,
                               Message (*list)(const State&, ClientId, absl::Time)) const {
    const std::scoped_lock lock(mutex_);
    SYMM_RETURN_IF_ERROR(CheckClient(client));
    return list(state_, client, now);
  }

 private:
  class Transaction;

  absl::Status CheckClient(ClientId client) const;
  absl::StatusOr<Group*> FindGroup(ClientId client, const v1::MemberId& member);
  absl::StatusOr<UniqueFd> Redeem(ClientId client, uint64_t ticket);
  absl::StatusOr<Member> Admit(ClientId client, const v1::JoinRequest& request);
  absl::StatusOr<Member> NewMember(ClientId client, const v1::JoinRequest& request,
                                   const UniqueFd& page) const;
  absl::StatusOr<SplitWish> AdmitToSplit(ClientId client, const v1::SplitRequest& request);
  void Settle(const QualifiedName& name, Formation& formation, absl::Time now, Outbox& outbox);
  void SettleFormations(absl::Time now, Outbox& outbox);
  void Found(const QualifiedName& name, Formation& formation, absl::Time now, Outbox& outbox);
  uint64_t NextGeneration(const QualifiedName& name);
  void DropEmptyGroups();

  const Journal journal_;
  const Disposer dispose_;
  const MulticastMaker make_multicast_;
  mutable std::mutex mutex_;  // Guards everything below.
  State state_;
  std::map<std::string, ClientId> tokens_;
  std::map<QualifiedName, uint64_t> generations_;
  std::deque<QualifiedName> names_by_age_;
  uint64_t next_client_ = 1;
  uint64_t next_group_ = 1;
  uint64_t next_window_ = 1;
  uint64_t next_ticket_ = 1;
  bool closed_ = false;
};

}  // namespace symm::daemon

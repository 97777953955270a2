#include "daemon/core/registry.h"

#include <algorithm>

#include "daemon/core/groups/requests.h"
#include "daemon/core/groups/withdrawal.h"
#include "daemon/core/windows/requests.h"
#include "proto/rules.h"

namespace symm::daemon {

// Holds the lock, then delivers what has gathered in the outbox.
class SYMM_LOCK_ATTRIBUTE(scoped_lockable) Registry::Transaction {
 public:
  explicit Transaction(Registry& registry) SYMM_ACQUIRES(registry.mutex_)
      : registry_(registry), lock_(registry.mutex_) {}
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() SYMM_RELEASES() {
    State& state = registry_.state_;
    if (const std::vector<ScopedEvent> events = state.outbox.TakeEvents(); !events.empty()) {
      for (const ScopedEvent& each : events) state.hooks.journal(each.event);
      registry_.watchers_.Publish(events);
    }
    state.hooks.changed();
    Outbox outbox = std::exchange(state.outbox, {});
    lock_.unlock();
    std::move(outbox).Deliver(state.hooks);
  }

 private:
  Registry& registry_;
  std::unique_lock<std::mutex> lock_;
};

Registry::Registry(Hooks hooks, const Quotas& quotas, SavedState saved)
    : state_(std::move(hooks), quotas, saved.counters != nullptr ? *saved.counters : own_counters_,
             saved.id),
      recovery_(state_, saved.id, std::move(saved.absent)) {}

absl::Status Registry::NoSuchClient() const {
  return closed_ ? Stopping() : absl::UnauthenticatedError("the client has disconnected");
}

absl::StatusOr<Client*> Registry::FindCaller(ClientId client) {
  if (Client* caller = state_.clients.Find(client)) return caller;
  return NoSuchClient();
}

template <typename Handle, typename Message, typename... Arguments>
void Registry::Dispatch(Handle handle, ClientId client, Reply<Message>& reply,
                        const Arguments&... arguments) {
  Client* caller = state_.clients.Find(client);
  const absl::Status refusal =
      caller != nullptr ? handle(state_, *caller, arguments..., reply) : NoSuchClient();
  if (!refusal.ok()) state_.outbox.Send(reply, refusal);
}

void Registry::Settle(absl::Time now) {
  recovery_.Reconcile();
  for (auto& [key, group] : state_.groups) {
    if (auto next = group.shrink().Conclude(now))
      state_.formations.AddChild(group, *std::move(next), now);
    ResumeOffers(state_.groups, group, now);
  }
  state_.formations.Settle(now);
  state_.groups.RemoveEnded();
}

absl::Time Registry::Expire(absl::Time now) {
  const Transaction transaction(*this);
  state_.formations.Expire(now);
  Settle(now);
  absl::Time next = std::min(state_.retained.Expire(now), watchers_.Expire(now));
  // A deadline that has passed already waits for a client's word.
  const auto note = [&](absl::Time deadline) {
    if (deadline > now) next = std::min(next, deadline);
  };
  for (const auto& [name, formation] : state_.formations) note(formation.deadline());
  for (auto& [key, group] : state_.groups) {
    group.Expire(now, state_.groups.WaitedUntil(group, now));
    note(group.deadline());
  }
  return next;
}

void Registry::Close() {
  const Transaction transaction(*this);
  closed_ = true;
  state_.formations.Clear(Stopping());
  state_.groups.Clear(Stopping());
  while (state_.clients.begin() != state_.clients.end()) {
    const ClientId client = state_.clients.begin()->first;
    watchers_.Remove(client, Stopping());
    state_.clients.Remove(client);
  }
}

absl::StatusOr<ClientId> Registry::Connect(Client client) {
  const MutexLock lock(mutex_);
  if (closed_) return Stopping();
  return state_.clients.Add(std::move(client));
}

bool Registry::Disconnect(ClientId client, absl::Time now, bool may_linger) {
  const Transaction transaction(*this);
  const Client* gone = state_.clients.Find(client);
  if (gone == nullptr) return false;
  const Process process = gone->process();
  const bool absent = recovery_.OnDisconnect(*gone);
  watchers_.Remove(client, absl::CancelledError("the client has disconnected"));
  state_.clients.Remove(client);
  const bool ranks_linger = state_.groups.Disconnect(process, may_linger);
  const bool owns_buffers = state_.retained.Disconnect(process);
  if (!may_linger && !absent) state_.retained.Orphan(process, now);
  for (auto& [name, formation] : state_.formations) formation.Lose(client, now);
  Settle(now);
  return absent || ranks_linger || (owns_buffers && may_linger);
}

void Registry::Exited(const Process& process, absl::Time now) {
  const Transaction transaction(*this);
  recovery_.OnExit(process);
  state_.groups.Exited(process);
  state_.retained.Orphan(process, now);
  Settle(now);
}

absl::StatusOr<Registry::Caller> Registry::Authenticate(const std::string& token) const {
  const MutexLock lock(mutex_);
  if (const Client* client = state_.clients.FindByToken(token))
    return Caller{client->id, client->space.uid};
  return Error(absl::StatusCode::kUnauthenticated,
               "the call needs the metadata %s, with a live token from %s", kTokenMetadata,
               kChannelSocket);
}

absl::StatusOr<std::vector<uint64_t>> Registry::Deposit(ClientId client,
                                                        std::vector<UniqueFd> descriptors) {
  const Transaction transaction(*this);
  std::vector<HeldFd> held;
  held.reserve(descriptors.size());
  for (UniqueFd& each : descriptors) held.push_back(state_.outbox.Hold(std::move(each)));
  Client* caller = state_.clients.Find(client);
  return caller != nullptr ? state_.clients.Deposit(*caller, std::move(held)) : NoSuchClient();
}

void Registry::Join(ClientId client, const v1::JoinRequest& request, absl::Time now,
                    Reply<v1::JoinReply> reply) {
  const Transaction transaction(*this);
  Dispatch(HandleJoin, client, reply, request, now);
  Settle(now);
}

void Registry::Shrink(ClientId client, const v1::JoinRequest& request, absl::Time now,
                      Reply<v1::JoinReply> reply) {
  const Transaction transaction(*this);
  Dispatch(HandleShrink, client, reply, request, now);
  Settle(now);
}

void Registry::Split(ClientId client, const v1::SplitRequest& request, absl::Time now,
                     Reply<v1::JoinReply> reply) {
  const Transaction transaction(*this);
  Dispatch(HandleSplit, client, reply, request, now);
}

absl::Status Registry::Leave(ClientId client, const v1::MemberId& member, absl::Time now,
                             bool keeps_windows) {
  const Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(const Client* caller, FindCaller(client));
  SYMM_ASSIGN_OR_RETURN(Group* const group, state_.groups.FindHeld(*caller, member));
  group->Leave(member.rank(), keeps_windows);
  Settle(now);
  return absl::OkStatus();
}

absl::Status Registry::Abort(ClientId client, const v1::MemberId& member, absl::Time now) {
  const Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(const Client* caller, FindCaller(client));
  SYMM_RETURN_IF_ERROR(HandleAbort(state_, *caller, member));
  Settle(now);
  return absl::OkStatus();
}

absl::Status Registry::AbortGroup(ClientId client, const v1::Selector& selector, absl::Time now) {
  const Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(const Client* caller, FindCaller(client));
  SYMM_RETURN_IF_ERROR(HandleAbortGroup(state_, *caller, selector));
  Settle(now);
  return absl::OkStatus();
}

void Registry::Withdraw(ClientId client, const v1::ChannelRequest::Withdraw& request,
                        absl::Time now) {
  const Transaction transaction(*this);
  if (Client* caller = state_.clients.Find(client)) HandleWithdraw(state_, *caller, request, now);
  Settle(now);
}

void Registry::NoteOverdue(ClientId client, const v1::ChannelRequest::Overdue& request,
                           absl::Time now) {
  const MutexLock lock(mutex_);
  if (Client* caller = state_.clients.Find(client)) HandleOverdue(state_, *caller, request, now);
}

void Registry::Offer(ClientId client, const v1::RendezvousRequest& request, absl::Time now,
                     Reply<v1::RendezvousReply> reply) {
  const Transaction transaction(*this);
  Dispatch(HandleOffer, client, reply, request, now);
}

absl::StatusOr<std::vector<UniqueFd>> Registry::Fetch(ClientId client,
                                                      const v1::ChannelRequest::Fetch& request) {
  const MutexLock lock(mutex_);
  SYMM_ASSIGN_OR_RETURN(const Client* caller, FindCaller(client));
  return HandleFetch(state_, *caller, request);
}

void Registry::Confirm(ClientId client, const v1::ConfirmRequest& request, Reply<v1::Empty> reply) {
  const Transaction transaction(*this);
  Dispatch(HandleConfirm, client, reply, request);
}

void Registry::Multicast(ClientId client, const v1::MulticastRequest& request, absl::Time now,
                         Reply<v1::MulticastReply> reply) {
  const Transaction transaction(*this);
  Dispatch(HandleMulticast, client, reply, request, now);
}

void Registry::DeliverMulticast(const MulticastOrder& order, const MulticastResult& result) {
  const Transaction transaction(*this);
  if (Group* group = state_.groups.Find({order.group_id, order.space}))
    group->multicasts().Deliver(order.number, result);
}

absl::StatusOr<v1::ReleaseReply> Registry::Release(ClientId client,
                                                   const v1::ReleaseRequest& request) {
  const Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(const Client* caller, FindCaller(client));
  return HandleRelease(state_, *caller, request);
}

void Registry::ExchangeExports(ClientId client, const v1::ExportsRequest& request,
                               Reply<v1::ExportsReply> reply) {
  const Transaction transaction(*this);
  Dispatch(HandleExports, client, reply, request);
}

absl::StatusOr<v1::ClaimReply> Registry::ClaimRetained(ClientId client,
                                                       const v1::RetainedBuffer& wanted) {
  const Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(const Client* caller, FindCaller(client));
  return state_.retained.Claim(*caller, wanted, state_.groups);
}

absl::Status Registry::KeepRetained(ClientId client, const v1::KeepRequest& request) {
  const Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(Client* const caller, FindCaller(client));
  return state_.retained.Keep(*caller, request);
}

absl::Status Registry::DropRetained(ClientId client, const v1::Selector& selector) {
  const Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(const Client* caller, FindCaller(client));
  return state_.retained.Drop(*caller, selector);
}

absl::Status Registry::Announce(ClientId client, const v1::AnnounceRequest& request,
                                absl::Time now) {
  const Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(Client* const caller, FindCaller(client));
  SYMM_RETURN_IF_ERROR(recovery_.Announce(*caller, request, now));
  // Ranks count only from the last part, which may be empty.
  if (!request.has_membership() && !request.has_windows() && !request.has_retained()) Settle(now);
  return absl::OkStatus();
}

absl::Status Registry::Restore(const v1::RetainedRecord& record, UniqueFd descriptor,
                               absl::Time now) {
  const Transaction transaction(*this);
  return recovery_.Restore(record, std::move(descriptor), now);
}

void Registry::SetCluster(v1::NodesReply cluster) {
  const MutexLock lock(mutex_);
  state_.cluster = std::move(cluster);
}

bool Registry::Spans(const Namespace& space) const {
  const MutexLock lock(mutex_);
  return replicator_.Spans(space);
}

Snapshot Registry::TakeSnapshot(absl::Time now) {
  const MutexLock lock(mutex_);
  Snapshot snapshot = replicator_.TakeSnapshot(now);
  snapshot.awaits_clients = recovery_.awaits_clients();
  return snapshot;
}

void Registry::Replicate(absl::Time now, absl::FunctionRef<void(Replicator&)> input) {
  const Transaction transaction(*this);
  input(replicator_);
  Settle(now);
}

void Registry::Watch(ClientId client, const v1::WatchRequest& request, absl::Time now,
                     Reply<v1::WatchReply> reply) {
  const Transaction transaction(*this);
  absl::Status status = FindCaller(client).status();
  status.Update(CheckTimeout(request.timeout_ms()));
  if (!status.ok()) return state_.outbox.Send(reply, status);
  watchers_.Watch(client, now + absl::Milliseconds(request.timeout_ms()), std::move(reply));
}

}  // namespace symm::daemon

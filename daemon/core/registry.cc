#include "daemon/core/registry.h"

#include <algorithm>

#include "daemon/core/launches.h"
#include "daemon/core/transaction.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {

Registry::Registry(Hooks hooks, const Quotas& quotas, Inheritance inheritance)
    : ledger_(inheritance.ledger),
      state_{quotas, std::move(hooks)},
      absent_(std::move(inheritance.absent)),
      counters_(inheritance.counters != nullptr ? *inheritance.counters : own_counters_) {}

absl::Status Registry::Stopping() { return absl::UnavailableError("symmd is stopping"); }

absl::StatusOr<ClientId> Registry::Connect(Client client) {
  SYMM_RETURN_IF_ERROR(CheckJobKey(client.space.job_key));
  if (client.instance == 0) return Invalid("the client's instance is 0: use a random number");
  client.program = Printable(client.program, 64);
  const std::scoped_lock lock(mutex_);
  if (closed_) return Stopping();
  if (!client.admin)
    SYMM_RETURN_IF_ERROR(CheckRoom(state_, client.space.uid, Resource::kConnections));
  if (processes_.contains(client.process()))
    return absl::AlreadyExistsError("this client is already connected");
  const ClientId id = ++counters_.client;
  tokens_.emplace(client.token, id);
  processes_.emplace(client.process(), id);
  state_.clients.emplace(id, std::move(client));
  return id;
}

bool Registry::Disconnect(ClientId client, absl::Time now, bool may_linger) {
  Transaction transaction(*this);
  Outbox& outbox = transaction.outbox();
  auto entry = state_.clients.extract(client);
  if (entry.empty()) return false;
  const Process process = entry.mapped().process();
  for (auto& [ticket, descriptor] : entry.mapped().deposits) outbox.Discard(std::move(descriptor));
  tokens_.erase(entry.mapped().token);
  processes_.erase(process);
  watchers_.Remove(client, absl::CancelledError("the client has disconnected"), outbox);

  // One that had not finished announcing is as absent as before.
  const bool absent = absent_.contains(process);
  bool awaited = absent;
  for (auto& [key, group] : state_.groups) {
    if (key.space.uid != process.uid) continue;
    for (const Member& member : group.members()) {
      if (member.seat.instance() != process.instance || member.remote) continue;
      if (member.unknown()) group.Disbelieve(member.rank);
      if (member.present()) group.Depart(member.rank, MemberState::kLost, may_linger, outbox);
      if (member.lingering && !may_linger) group.Detach(member.rank);
      awaited |= member.lingering;
    }
  }
  if (state_.vault.Disconnect(process) && may_linger) awaited = true;
  if (!may_linger && !absent) state_.vault.Orphan(process, now, outbox);
  for (auto& [name, formation] : state_.formations) formation.Lose(client, now);
  Tidy(now, outbox);
  return awaited;
}

void Registry::Exited(const Process& process, absl::Time now) {
  Transaction transaction(*this);
  absent_.erase(process);
  for (auto& [key, group] : state_.groups) {
    if (key.space.uid != process.uid) continue;
    for (const Member& member : group.members()) {
      if (member.seat.instance() != process.instance || member.remote) continue;
      if (member.lingering) group.Detach(member.rank);
      if (member.unknown() && member.testimony == nullptr)
        group.GiveUpOn(member.rank, transaction.outbox());
    }
  }
  state_.vault.Orphan(process, now, transaction.outbox());
  Tidy(now, transaction.outbox());
}

absl::StatusOr<Registry::Caller> Registry::Authenticate(const std::string& token) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = tokens_.find(token); found != tokens_.end()) {
    return Caller{found->second, state_.clients.at(found->second).space.uid};
  }
  return Error(absl::StatusCode::kUnauthenticated,
               "the call needs the metadata %s, with a live token from %s", kTokenMetadata,
               kChannelSocket);
}

absl::Status Registry::CheckClient(ClientId client) const {
  if (closed_) return Stopping();
  if (state_.clients.contains(client)) return absl::OkStatus();
  return absl::UnauthenticatedError("the client has disconnected");
}

absl::StatusOr<Group*> Registry::FindGroup(ClientId client, const v1::MemberId& member) {
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  const auto found = state_.groups.find({member.group_id(), state_.clients.at(client).space});
  if (found != state_.groups.end()) {
    for (const Member& held : found->second.members()) {
      if (held.rank == member.rank() && held.client == client && held.present()) {
        return &found->second;
      }
    }
  }
  return Error(absl::StatusCode::kNotFound, "this client does not hold rank %d of group id %d",
               member.rank(), member.group_id());
}

absl::StatusOr<std::vector<uint64_t>> Registry::Deposit(ClientId client,
                                                        std::vector<UniqueFd> descriptors) {
  Transaction transaction(*this);
  const auto check = [&] {
    SYMM_RETURN_IF_ERROR(CheckClient(client));
    const Client& caller = state_.clients.at(client);
    if (caller.deposits.size() + descriptors.size() > kMaxDeposits) {
      return Error(absl::StatusCode::kResourceExhausted,
                   "a client may have at most %d descriptors on deposit", kMaxDeposits);
    }
    return CheckRoom(state_, caller.space.uid, Resource::kDescriptors, descriptors.size());
  };
  if (absl::Status refusal = check(); !refusal.ok()) {
    transaction.outbox().Discard(descriptors);
    return refusal;
  }
  std::vector<uint64_t> tickets;
  for (UniqueFd& descriptor : descriptors) {
    tickets.push_back(next_ticket_++);
    state_.clients.at(client).deposits.emplace(tickets.back(), std::move(descriptor));
  }
  return tickets;
}

absl::StatusOr<UniqueFd> Registry::Redeem(ClientId client, uint64_t ticket) {
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  auto deposit = state_.clients.at(client).deposits.extract(ticket);
  if (deposit.empty()) return Invalid("no descriptor is on deposit under ticket %d", ticket);
  return std::move(deposit.mapped());
}

absl::StatusOr<std::unique_ptr<SharedMapping>> Registry::RedeemPage(ClientId client,
                                                                    uint64_t ticket,
                                                                    Outbox& outbox) {
  SYMM_ASSIGN_OR_RETURN(UniqueFd descriptor, Redeem(client, ticket));
  const int fd = descriptor.get();
  outbox.Discard(std::move(descriptor));
  // That size also rules out huge pages, whose owner could make the daemon's next access fault.
  if (SealedSize(fd) != abi::kStatusPageBytes) {
    return Invalid("the status page is not a sealed memfd of %d bytes", abi::kStatusPageBytes);
  }
  SYMM_ASSIGN_OR_RETURN(SharedMapping mapping, SharedMapping::Map(fd, abi::kStatusPageBytes));
  return std::make_unique<SharedMapping>(std::move(mapping));
}

absl::StatusOr<std::vector<UniqueFd>> Registry::Fetch(ClientId client,
                                                      const v1::ChannelRequest::Fetch& request) {
  const std::scoped_lock lock(mutex_);
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  std::vector<UniqueFd> descriptors;
  if (!request.retained().empty()) {
    SYMM_ASSIGN_OR_RETURN(
        descriptors.emplace_back(),
        state_.vault.Fetch({state_.clients.at(client).space, request.retained()}, client));
    return descriptors;
  }
  v1::MemberId member;
  member.set_group_id(request.group_id());
  member.set_rank(request.rank());
  SYMM_ASSIGN_OR_RETURN(const Group* group, FindGroup(client, member));
  if (request.has_exported()) {
    SYMM_ASSIGN_OR_RETURN(
        descriptors.emplace_back(),
        group->exports().Fetch(request.exported().owner(), request.exported().id()));
    return descriptors;
  }
  if (request.multicast()) {
    SYMM_ASSIGN_OR_RETURN(descriptors.emplace_back(), group->FetchMulticast(request.number()));
    return descriptors;
  }
  const auto open = group->rendezvous().find(request.number());
  if (open == group->rendezvous().end()) {
    return Invalid("rendezvous %d is not under way", request.number());
  }
  for (const auto& item : request.items()) {
    SYMM_ASSIGN_OR_RETURN(UniqueFd descriptor, open->second.Fetch(item.rank(), item.region()));
    descriptors.push_back(std::move(descriptor));
  }
  return descriptors;
}

void Registry::Watch(ClientId client, const v1::WatchRequest& request, absl::Time now,
                     Reply<v1::WatchReply> reply) {
  Transaction transaction(*this);
  absl::Status status = CheckClient(client);
  status.Update(CheckTimeout(request.timeout_ms()));
  if (status.ok()) {
    watchers_.Watch(client, now + absl::Milliseconds(request.timeout_ms()), std::move(reply),
                    transaction.outbox());
  } else {
    transaction.outbox().Send(reply, status);
  }
}

// While a rank is unknown or stranded, those that have left need the group to tell them what is
// still in use.
bool Registry::IsOver(const Group& group) const {
  const auto any = [&](auto test) { return std::ranges::any_of(group.members(), test); };
  const auto in_doubt = [&](const Member& member) {
    return member.unknown() || group.IsStranded(member);
  };
  if (any([&](const Member& member) { return member.attached() && !in_doubt(member); }))
    return false;
  return !any(in_doubt) ||
         !any([&](const Member& member) { return state_.clients.contains(member.client); });
}

void Registry::Tidy(absl::Time now, Outbox& outbox) {
  for (auto& [key, group] : state_.groups) Reconcile(group, outbox);
  for (auto& [key, group] : state_.groups) {
    if (auto next = group.shrink().Conclude(now)) Descend(group, *std::move(next), now, outbox);
    if (group.holds_offers_back())
      group.ResumeOffers(ObstacleIn(key.space), now, WaitedUntil(group, now), outbox);
  }
  PlaceReplacements(state_, now);
  for (auto& [name, formation] : state_.formations) {
    CheckOrigin(name.space, formation);
    formation.AnswerIfWithdrawn(outbox);
    if (formation.settled()) Settle(name, formation, now, outbox);
  }
  std::erase_if(state_.formations, [](const auto& entry) { return entry.second.settled(); });
  ForgetGroups(outbox);
}

void Registry::ForgetGroups(Outbox& outbox) {
  std::erase_if(state_.groups, [&](const auto& entry) {
    const bool over = IsOver(entry.second);
    if (over) entry.second.Tell("ended", "ended", outbox);
    return over;
  });
}

absl::Time Registry::Expire(absl::Time now) {
  Transaction transaction(*this);
  Outbox& outbox = transaction.outbox();
  for (auto& [name, formation] : state_.formations) formation.Expire(WaitedUntil(formation, now));
  Tidy(now, outbox);
  absl::Time next = std::min(state_.vault.Expire(now, outbox), watchers_.Expire(now, outbox));
  // A deadline that has passed already waits for a client's word.
  const auto note = [&](absl::Time deadline) {
    if (deadline > now) next = std::min(next, deadline);
  };
  for (const auto& [name, formation] : state_.formations) note(formation.deadline());
  for (auto& [key, group] : state_.groups) {
    group.Expire(now, WaitedUntil(group, now), outbox);
    note(group.deadline());
  }
  return next;
}

void Registry::Close() {
  Transaction transaction(*this);
  Outbox& outbox = transaction.outbox();
  closed_ = true;
  for (auto& [name, formation] : state_.formations) {
    for (Arrival& arrival : formation.arrivals()) outbox.Send(arrival.reply, Stopping());
  }
  for (auto& [key, group] : state_.groups) {
    group.shrink().Fail(Stopping(), outbox);
    group.Break(Stopping(), outbox);
  }
  for (const auto& [id, client] : state_.clients) watchers_.Remove(id, Stopping(), outbox);
  state_.formations.clear();
  state_.groups.clear();
  state_.clients.clear();
  tokens_.clear();
}

}  // namespace symm::daemon

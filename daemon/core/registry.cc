#include "daemon/core/registry.h"

#include <algorithm>

#include "daemon/core/validation.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

absl::Status Stopping() { return absl::UnavailableError("symmd is stopping"); }

std::string Label(const Group& group) {
  const Group::Identity& identity = group.identity();
  return absl::StrFormat("group %s (id %d, generation %d, uid %d)", Quote(identity.name),
                         identity.id, identity.generation, identity.space.uid);
}

}  // namespace

// Holds the lock, then delivers the answers gathered under it.
class Registry::Transaction {
 public:
  explicit Transaction(Registry& registry) : dispose_(registry.dispose_), lock_(registry.mutex_) {}
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    lock_.unlock();
    outbox_.Deliver(dispose_);
  }

  Outbox& outbox() { return outbox_; }

 private:
  const Disposer& dispose_;
  std::unique_lock<std::mutex> lock_;
  Outbox outbox_;
};

absl::StatusOr<ClientId> Registry::Connect(Client client) {
  SYMM_RETURN_IF_ERROR(CheckJobKey(client.space.job_key));
  client.program = Printable(client.program, 64);
  const std::scoped_lock lock(mutex_);
  if (closed_) return Stopping();
  const ClientId id = next_client_++;
  tokens_.emplace(client.token, id);
  state_.clients.emplace(id, std::move(client));
  return id;
}

void Registry::Disconnect(ClientId client, absl::Time now) {
  Transaction transaction(*this);
  const auto found = state_.clients.find(client);
  if (found == state_.clients.end()) return;
  std::vector<UniqueFd> unspent;
  unspent.reserve(found->second.deposits.size());
  for (auto& [ticket, descriptor] : found->second.deposits)
    unspent.push_back(std::move(descriptor));
  transaction.outbox().Discard(unspent);
  tokens_.erase(found->second.token);
  state_.clients.erase(found);
  for (auto& [id, group] : state_.groups) {
    for (const Member& member : group.members()) {
      if (member.client != client || !member.present()) continue;
      group.Depart(member.rank, MemberState::kLost, transaction.outbox());
      journal_(absl::StrFormat("%s lost %s", Label(group), member.Label()));
    }
  }
  DropEmptyGroups();
  for (auto& [name, formation] : state_.formations) formation.Lose(client, now);
  SettleFormations(now, transaction.outbox());
}

absl::StatusOr<ClientId> Registry::Authenticate(const std::string& token) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = tokens_.find(token); found != tokens_.end()) return found->second;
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
  if (const auto found = state_.groups.find(member.group_id()); found != state_.groups.end()) {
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
  const std::scoped_lock lock(mutex_);
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  auto& deposits = state_.clients.at(client).deposits;
  if (deposits.size() + descriptors.size() > kMaxDeposits) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "a client may have at most %d descriptors on deposit", kMaxDeposits);
  }
  std::vector<uint64_t> tickets;
  for (UniqueFd& descriptor : descriptors) {
    tickets.push_back(next_ticket_++);
    deposits.emplace(tickets.back(), std::move(descriptor));
  }
  return tickets;
}

absl::StatusOr<UniqueFd> Registry::Redeem(ClientId client, uint64_t ticket) {
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  auto deposit = state_.clients.at(client).deposits.extract(ticket);
  if (deposit.empty()) return Invalid("no descriptor is on deposit under ticket %d", ticket);
  return std::move(deposit.mapped());
}

absl::StatusOr<std::vector<UniqueFd>> Registry::Fetch(ClientId client,
                                                      const v1::ChannelRequest::Fetch& request) {
  const std::scoped_lock lock(mutex_);
  v1::MemberId member;
  member.set_group_id(request.group_id());
  member.set_rank(request.rank());
  SYMM_ASSIGN_OR_RETURN(const Group* group, FindGroup(client, member));
  std::vector<UniqueFd> descriptors;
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

absl::StatusOr<Member> Registry::Admit(ClientId client, const v1::JoinRequest& request) {
  SYMM_ASSIGN_OR_RETURN(const UniqueFd page, Redeem(client, request.status_page_ticket()));
  SYMM_RETURN_IF_ERROR(Validate(request));
  const Client& caller = state_.clients.at(client);
  for (const auto& [id, group] : state_.groups) {
    if (group.identity().name != request.name() || group.identity().space != caller.space) continue;
    for (const Member& member : group.members()) {
      if (member.rank != request.rank() || !member.present()) continue;
      return Error(absl::StatusCode::kAlreadyExists,
                   "rank %d is held by pid %d in generation %d; that rank must leave first, or "
                   "use another name",
                   member.rank, member.pid, group.identity().generation);
    }
  }
  return NewMember(client, request, page);
}

absl::StatusOr<Member> Registry::NewMember(ClientId client, const v1::JoinRequest& request,
                                           const UniqueFd& page) const {
  SYMM_ASSIGN_OR_RETURN(SharedMapping mapping,
                        SharedMapping::Map(page.get(), abi::kStatusPageBytes));
  return Member{.rank = request.rank(),
                .client = client,
                .pid = state_.clients.at(client).pid,
                .device = request.device(),
                .mapping = std::make_unique<SharedMapping>(std::move(mapping))};
}

void Registry::Join(ClientId client, const v1::JoinRequest& request, absl::Time now,
                    Reply<v1::JoinReply> reply) {
  Transaction transaction(*this);
  absl::StatusOr<Member> member = Admit(client, request);
  if (!member.ok()) {
    transaction.outbox().Send(reply, member.status());
    return;
  }
  const QualifiedName name{state_.clients.at(client).space, request.name()};
  Formation& formation = state_.formations.try_emplace(name, now).first->second;
  formation.Add({*std::move(member), request, std::move(reply)}, now);
  SettleFormations(now, transaction.outbox());
}

absl::StatusOr<SplitWish> Registry::AdmitToSplit(ClientId client, const v1::SplitRequest& request) {
  const absl::StatusOr<UniqueFd> page = Redeem(client, request.join().status_page_ticket());
  SYMM_RETURN_IF_ERROR(Validate(request));
  SplitWish wish{request};
  if (request.has_error() || request.color() == kNoColor) return wish;
  SYMM_RETURN_IF_ERROR(page.status());
  SYMM_ASSIGN_OR_RETURN(wish.member, NewMember(client, request.join(), *page));
  return wish;
}

// The new groups are founded in one step, so a rank that dies is always in a group that can say so.
void Registry::Split(ClientId client, const v1::SplitRequest& request, absl::Time now,
                     Reply<v1::JoinReply> reply) {
  Transaction transaction(*this);
  absl::StatusOr<SplitWish> wish = AdmitToSplit(client, request);
  const absl::StatusOr<Group*> group = FindGroup(client, request.member());
  if (!group.ok() || !wish.ok()) {
    transaction.outbox().Send(reply, group.ok() ? wish.status() : group.status());
    return;
  }
  for (Formation& part :
       (*group)->Split(*std::move(wish), now, std::move(reply), transaction.outbox())) {
    Settle({(*group)->identity().space, part.arrivals().front().request.name()}, part, now,
           transaction.outbox());
  }
}

void Registry::Settle(const QualifiedName& name, Formation& formation, absl::Time now,
                      Outbox& outbox) {
  if (formation.verdict().ok()) {
    Found(name, formation, now, outbox);
    return;
  }
  journal_(absl::StrFormat("group %s (uid %d) did not form: %s", Quote(name.name), name.space.uid,
                           formation.verdict().message()));
  for (auto& arrival : formation.arrivals()) outbox.Send(arrival.reply, formation.verdict());
}

void Registry::SettleFormations(absl::Time now, Outbox& outbox) {
  for (auto& [name, formation] : state_.formations) {
    if (formation.settled()) Settle(name, formation, now, outbox);
  }
  std::erase_if(state_.formations, [](const auto& entry) { return entry.second.settled(); });
}

void Registry::Found(const QualifiedName& name, Formation& formation, absl::Time now,
                     Outbox& outbox) {
  std::vector<Member> members(formation.arrivals().size());
  for (auto& arrival : formation.arrivals()) {
    members[arrival.request.rank()] = std::move(arrival.member);
  }
  v1::JoinReply joined;
  joined.set_group_id(next_group_++);
  joined.set_generation(NextGeneration(name));
  joined.set_name(name.name);
  for (const Member& member : members) *joined.add_devices() = member.device;
  const Group::Identity identity{joined.group_id(), name.space, name.name, joined.generation(),
                                 now};
  const Group& group =
      state_.groups.try_emplace(identity.id, identity, std::move(members)).first->second;
  journal_(absl::StrFormat("%s formed with size %d", Label(group), joined.devices_size()));
  for (auto& arrival : formation.arrivals()) {
    joined.set_rank(arrival.request.rank());
    outbox.Send(arrival.reply, joined);
  }
}

uint64_t Registry::NextGeneration(const QualifiedName& name) {
  const auto [entry, is_new] = generations_.try_emplace(name, 0);
  if (is_new) {
    // It may have been forgotten while still in use.
    for (const auto& [id, group] : state_.groups) {
      const Group::Identity& identity = group.identity();
      if (identity.name == name.name && identity.space == name.space) {
        entry->second = identity.generation;
      }
    }
    names_by_age_.push_back(name);
  }
  if (names_by_age_.size() > kRememberedNames) {
    generations_.erase(names_by_age_.front());
    names_by_age_.pop_front();
  }
  return ++entry->second;
}

void Registry::Offer(ClientId client, const v1::RendezvousRequest& request, absl::Time now,
                     Reply<v1::RendezvousReply> reply) {
  Transaction transaction(*this);
  const absl::StatusOr<Group*> group = FindGroup(client, request.member());
  absl::Status status = group.status();
  status.Update(Validate(request));
  std::vector<UniqueFd> descriptors;
  for (const uint64_t ticket : request.tickets()) {
    absl::StatusOr<UniqueFd> descriptor = Redeem(client, ticket);
    status.Update(descriptor.status());
    if (descriptor.ok()) descriptors.push_back(*std::move(descriptor));
  }
  if (status.ok()) {
    (*group)->Offer(request, descriptors, next_window_, now, std::move(reply),
                    transaction.outbox());
  } else {
    transaction.outbox().Send(reply, status);
  }
  transaction.outbox().Discard(descriptors);
}

void Registry::Confirm(ClientId client, const v1::ConfirmRequest& request, Reply<v1::Empty> reply) {
  Transaction transaction(*this);
  if (const absl::StatusOr<Group*> group = FindGroup(client, request.member()); group.ok()) {
    (*group)->Confirm(request, std::move(reply), transaction.outbox());
  } else {
    transaction.outbox().Send(reply, group.status());
  }
}

void Registry::Multicast(ClientId client, const v1::MulticastRequest& request, absl::Time now,
                         Reply<v1::MulticastReply> reply) {
  std::optional<MulticastOrder> order;
  {
    Transaction transaction(*this);
    const absl::StatusOr<Group*> group = FindGroup(client, request.member());
    if (const absl::Status status = group.ok() ? Validate(request) : group.status(); status.ok()) {
      order = (*group)->StepMulticast(request, now, std::move(reply), transaction.outbox());
    } else {
      transaction.outbox().Send(reply, status);
    }
  }
  if (order.has_value()) make_multicast_(*order);
}

void Registry::DeliverMulticast(const MulticastOrder& order, const MulticastResult& result) {
  Transaction transaction(*this);
  const auto group = state_.groups.find(order.group_id);
  if (group == state_.groups.end()) return;
  group->second.DeliverMulticast(order.number, result, transaction.outbox());
}

absl::StatusOr<v1::ReleaseReply> Registry::Release(ClientId client,
                                                   const v1::ReleaseRequest& request) {
  if (request.items_size() > kMaxReleaseItems) {
    return Invalid("one call may release at most %d windows", kMaxReleaseItems);
  }
  const std::scoped_lock lock(mutex_);
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  for (const auto& item : request.items()) {
    const absl::StatusOr<Group*> group = FindGroup(client, item.member());
    if (group.ok()) (*group)->Release(item.member().rank(), item.number());
  }
  // A rank that has left may still ask; another namespace's groups look as if they had ended.
  v1::ReleaseReply reply;
  for (const auto& item : request.items()) {
    const auto group = state_.groups.find(item.member().group_id());
    reply.add_retired(group == state_.groups.end() ||
                      group->second.identity().space != state_.clients.at(client).space ||
                      group->second.Retired(item.number()));
  }
  return reply;
}

absl::Status Registry::Leave(ClientId client, const v1::MemberId& member) {
  Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(Group* const group, FindGroup(client, member));
  group->Depart(member.rank(), MemberState::kLeft, transaction.outbox());
  DropEmptyGroups();
  return absl::OkStatus();
}

absl::Status Registry::Abort(ClientId client, const v1::MemberId& member) {
  Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(Group* const group, FindGroup(client, member));
  group->Abort(member.rank(), transaction.outbox());
  journal_(absl::StrFormat("%s aborted by rank %d", Label(*group), member.rank()));
  return absl::OkStatus();
}

void Registry::DropEmptyGroups() {
  std::erase_if(state_.groups, [&](const auto& entry) {
    const bool empty = entry.second.empty();
    if (empty) journal_(Label(entry.second) + " ended");
    return empty;
  });
}

absl::Time Registry::Expire(absl::Time now) {
  Transaction transaction(*this);
  for (auto& [name, formation] : state_.formations) formation.Expire(now);
  SettleFormations(now, transaction.outbox());
  absl::Time next = absl::InfiniteFuture();
  for (const auto& [name, formation] : state_.formations) {
    next = std::min(next, formation.deadline());
  }
  for (auto& [id, group] : state_.groups) {
    group.Expire(now, transaction.outbox());
    next = std::min(next, group.deadline());
  }
  return next;
}

void Registry::Close() {
  Transaction transaction(*this);
  closed_ = true;
  for (auto& [name, formation] : state_.formations) {
    for (auto& arrival : formation.arrivals()) transaction.outbox().Send(arrival.reply, Stopping());
  }
  for (auto& [id, group] : state_.groups) group.Break(Stopping(), transaction.outbox());
  state_ = {};
}

}  // namespace symm::daemon

// Forming groups, and ending them.

#include <algorithm>

#include "daemon/core/transaction.h"
#include "daemon/core/validation.h"
#include "platform/random.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

absl::Status ShrinkOrReplace() {
  return absl::FailedPreconditionError(
      "some ranks asked to shrink the group, and others to replace ranks; all must ask the same");
}

}  // namespace

QualifiedName Registry::NameOf(ClientId client, const v1::JoinRequest& request) const {
  const Client& caller = state_.clients.at(client);
  const auto old = state_.groups.find({request.succession().member().group_id(), caller.space});
  return caller.Qualify(request.name(), old != state_.groups.end() ? old->second.identity().launch
                                                                   : request.launch());
}

absl::StatusOr<Member> Registry::NewMember(ClientId client, const v1::JoinRequest& request,
                                           Outbox& outbox) {
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  auto page = RedeemPage(client, request.status_page_ticket(), outbox);
  const Client& caller = state_.clients.at(client);
  SYMM_RETURN_IF_ERROR(caller.set_ups.CheckNew(request.key()));
  SYMM_RETURN_IF_ERROR(page.status());
  SYMM_RETURN_IF_ERROR(CheckRoom(state_, caller.space.uid, Resource::kRanks));
  if (!state_.formations.contains(NameOf(client, request))) {
    SYMM_RETURN_IF_ERROR(CheckRoom(state_, caller.space.uid, Resource::kGroups));
  }
  Member member{.rank = request.rank(),
                .client = client,
                .device = request.device(),
                .mapping = *std::move(page)};
  member.seat.set_instance(caller.instance);
  member.seat.set_key(request.key());
  member.seat.set_pid(caller.pid);
  member.seat.set_previous_rank(request.has_succession() ? request.rank() : -1);
  return member;
}

const Group* Registry::Latest(const QualifiedName& name) const {
  const Group* latest = nullptr;
  for (const auto& [key, group] : state_.groups) {
    if (group.identity().name != name.name || key.space != name.space ||
        group.identity().launch != name.launch) {
      continue;
    }
    if (latest == nullptr || group.identity().generation > latest->identity().generation)
      latest = &group;
  }
  return latest;
}

absl::StatusOr<Group*> Registry::EndGeneration(ClientId client, const v1::JoinRequest& request,
                                               Outbox& outbox) {
  const v1::MemberId& old = request.succession().member();
  SYMM_ASSIGN_OR_RETURN(Group* const group, FindGroup(client, old));
  if (request.name() != group->identity().name || request.rank() != old.rank() ||
      std::cmp_not_equal(request.size(), group->members().size())) {
    return Invalid("a succession needs the old generation's name, size and rank");
  }
  SYMM_RETURN_IF_ERROR(group->End(request.succession(), outbox));
  state_.clients.at(client).NoteSetUp(request.key());
  return group;
}

absl::StatusOr<Member> Registry::Admit(ClientId client, const v1::JoinRequest& request,
                                       absl::Time now, Outbox& outbox) {
  SYMM_ASSIGN_OR_RETURN(Member member, NewMember(client, request, outbox));
  SYMM_RETURN_IF_ERROR(Validate(request));
  if (request.has_succession()) {
    SYMM_ASSIGN_OR_RETURN(Group* const old, EndGeneration(client, request, outbox));
    if (old->shrink().waiting() == 0) return member;
    old->shrink().Fail(ShrinkOrReplace(), outbox);
    if (const auto open = state_.formations.find(old->name()); open != state_.formations.end()) {
      open->second.Doom(ShrinkOrReplace(), now);
    }
    return ShrinkOrReplace();
  }
  SYMM_RETURN_IF_ERROR(CheckVacant(NameOf(client, request), request.rank()));
  state_.clients.at(client).NoteSetUp(request.key());
  return member;
}

absl::Status Registry::CheckVacant(const QualifiedName& name, int rank) const {
  const Group* latest = Latest(name);
  if (latest == nullptr || std::cmp_greater_equal(rank, latest->members().size()))
    return absl::OkStatus();
  const Member& holder = latest->members()[rank];
  if (!holder.present() || holder.excluded || holder.remote) return absl::OkStatus();
  return Error(absl::StatusCode::kAlreadyExists,
               "rank %d is held by pid %d in generation %d; that rank must leave first, or use "
               "another name",
               holder.rank, holder.seat.pid(), latest->identity().generation);
}

Formation& Registry::OpenFormation(const QualifiedName& name, int rank, absl::Time now,
                                   Outbox& outbox) {
  const auto open = state_.formations.find(name);
  if (open != state_.formations.end() && open->second.withdrawn() && open->second.Has(rank)) {
    Settle(name, open->second, now, outbox);
    state_.formations.erase(open);
  }
  return state_.formations.try_emplace(name, now).first->second;
}

void Registry::Join(ClientId client, const v1::JoinRequest& request, absl::Time now,
                    Reply<v1::JoinReply> reply) {
  Transaction transaction(*this);
  if (absl::StatusOr<Member> member = Admit(client, request, now, transaction.outbox());
      member.ok()) {
    OpenFormation(NameOf(client, request), request.rank(), now, transaction.outbox())
        .Add({*std::move(member), request, std::move(reply)}, now);
  } else {
    transaction.outbox().Send(reply, member.status());
  }
  Tidy(now, transaction.outbox());
}

void Registry::Shrink(ClientId client, const v1::JoinRequest& request, absl::Time now,
                      Reply<v1::JoinReply> reply) {
  Transaction transaction(*this);
  Outbox& outbox = transaction.outbox();
  const auto add = [&]() -> absl::Status {
    SYMM_ASSIGN_OR_RETURN(Member member, NewMember(client, request, outbox));
    SYMM_RETURN_IF_ERROR(Validate(request));
    SYMM_ASSIGN_OR_RETURN(Group* const old, EndGeneration(client, request, outbox));
    const auto open = state_.formations.find(old->name());
    const auto replaces = [&](const Arrival& arrival) {
      return arrival.reply &&
             arrival.request.succession().member().group_id() == old->identity().id;
    };
    if (open != state_.formations.end() && std::ranges::any_of(open->second.arrivals(), replaces)) {
      open->second.Doom(ShrinkOrReplace(), now);
      return ShrinkOrReplace();
    }
    old->shrink().Add({std::move(member), request, std::exchange(reply, nullptr)}, now, outbox);
    return absl::OkStatus();
  };
  if (const absl::Status refusal = add(); !refusal.ok()) outbox.Send(reply, refusal);
  Tidy(now, outbox);
}

// The new groups are founded in one step, so a rank that dies is always in a group that can say so.
void Registry::Split(ClientId client, const v1::SplitRequest& request, absl::Time now,
                     Reply<v1::JoinReply> reply) {
  Transaction transaction(*this);
  Outbox& outbox = transaction.outbox();
  absl::StatusOr<Member> member = NewMember(client, request.join(), outbox);
  const absl::StatusOr<Group*> group = FindGroup(client, request.member());
  absl::Status status = group.status();
  status.Update(Validate(request));
  if (status.ok()) status = state_.clients.at(client).set_ups.CheckNew(request.join().key());
  if (status.ok()) status = (*group)->CheckRoomToSplit(request.number());
  if (status.ok()) status = CheckRoom(state_, (*group)->identity().space.uid, Resource::kWindows);
  SplitWish wish{request};
  if (!request.has_error() && request.color() != kNoColor) {
    if (member.ok()) {
      wish.member = *std::move(member);
    } else if (absl::IsResourceExhausted(member.status())) {
      ToProto(member.status(), wish.request.mutable_error());
    } else {
      status.Update(member.status());
    }
  }
  if (!status.ok()) {
    outbox.Send(reply, status);
    return;
  }
  state_.clients.at(client).NoteSetUp(request.join().key());
  for (Formation& part : (*group)->Split(std::move(wish), now, std::move(reply), outbox)) {
    Descend(**group, std::move(part), now, outbox);
  }
}

void Registry::Settle(const QualifiedName& name, Formation& formation, absl::Time now,
                      Outbox& outbox) {
  if (formation.verdict().ok()) {
    std::vector<Member> members(formation.arrivals().size());
    Found(name, {.generation = LastGeneration(name) + 1, .secret = RandomBytes(kSecretBytes)},
          std::move(members), formation, now, outbox);
    return;
  }
  if (state_.Spans(name.space))
    refusals_.emplace_back(name, Outlook::Refusal{formation.attempt(), formation.verdict()});
  const absl::Status verdict = Explained(formation.verdict(), name.space);
  outbox.Tell("not_formed", name, 0, 0,
              absl::StrFormat("group %s (uid %d) did not form: %s", Quote(name.name),
                              name.space.uid, verdict.message()));
  for (Arrival& arrival : formation.arrivals()) outbox.Send(arrival.reply, verdict);
}

uint64_t Registry::LastGeneration(const QualifiedName& name) const {
  // The name may have been forgotten while still in use.
  const Group* latest = Latest(name);
  return std::max(generations_.Of(name.InAnyLaunch()),
                  latest != nullptr ? latest->identity().generation : 0);
}

void Registry::Found(const QualifiedName& name, Group::Identity identity,
                     std::vector<Member> members, Formation& formation, absl::Time now,
                     Outbox& outbox) {
  for (Arrival& arrival : formation.arrivals()) {
    members[arrival.request.rank()] = std::move(arrival.member);
  }
  GroupKey key{++counters_.group, name.space};
  while (state_.groups.contains(key)) key.id = ++counters_.group;
  generations_.Note(name.InAnyLaunch(), identity.generation);
  identity.id = key.id;
  identity.space = name.space;
  identity.name = name.name;
  identity.scope = name.scope;
  identity.launch = name.launch;
  identity.created = now;
  identity.ledger = ledger_;
  const Group& group =
      state_.groups.try_emplace(key, identity, std::move(members), counters_.window).first->second;
  group.Tell("formed", absl::StrFormat("formed with size %d", group.members().size()), outbox);
  for (Arrival& arrival : formation.arrivals())
    outbox.Send(arrival.reply, group.ReplyTo(arrival.request.rank()));
}

absl::Status Registry::Leave(ClientId client, const v1::MemberId& member, absl::Time now,
                             bool keeps_windows) {
  Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(Group* const group, FindGroup(client, member));
  group->Leave(member.rank(), keeps_windows, transaction.outbox());
  Tidy(now, transaction.outbox());
  return absl::OkStatus();
}

absl::Status Registry::Abort(ClientId client, const v1::MemberId& member, absl::Time now) {
  Transaction transaction(*this);
  SYMM_ASSIGN_OR_RETURN(Group* const group, FindGroup(client, member));
  group->Abort(member.rank() + 1, transaction.outbox());
  // Unlike the abort that began it, this one also ends a regrouping.
  const absl::Status cause = ExplainAbort(member.rank() + 1).status;
  group->shrink().Fail(cause, transaction.outbox());
  const auto succeeds = [&](const Arrival& arrival) {
    return arrival.request.succession().member().group_id() == member.group_id();
  };
  for (auto& [name, formation] : state_.formations) {
    if (name.Unscoped() == group->name() && std::ranges::any_of(formation.arrivals(), succeeds))
      formation.Cancel(cause);
  }
  Tidy(now, transaction.outbox());
  return absl::OkStatus();
}

absl::Status Registry::AbortGroup(ClientId client, const v1::Selector& selector, absl::Time now) {
  Transaction transaction(*this);
  SYMM_RETURN_IF_ERROR(CheckClient(client));
  std::set<QualifiedName> names;
  std::vector<Group*> groups;
  std::vector<Formation*> formations;
  for (auto& [key, group] : state_.groups) {
    if (!state_.Sees(client, key.space) || !Selects(selector, group.identity().name, key.id))
      continue;
    names.insert(group.name());
    groups.push_back(&group);
  }
  for (auto& [name, formation] : state_.formations) {
    if (!state_.Sees(client, name.space) || !Selects(selector, name.name, 0) ||
        formation.withdrawn()) {
      continue;
    }
    names.insert(name.Unscoped());
    formations.push_back(&formation);
  }
  SYMM_RETURN_IF_ERROR(CheckSelection(selector, "group", names.size()));
  const absl::Status cause = ExplainAbort(abi::AbortWord::kByOperator).status;
  for (Group* group : groups) {
    group->Abort(abi::AbortWord::kByOperator, transaction.outbox());
    group->shrink().Fail(cause, transaction.outbox());
  }
  for (Formation* formation : formations) formation->Cancel(cause);
  Tidy(now, transaction.outbox());
  return absl::OkStatus();
}

}  // namespace symm::daemon

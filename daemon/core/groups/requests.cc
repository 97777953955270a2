#include "daemon/core/requests.h"

#include <algorithm>
#include <set>

#include "daemon/core/validation.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

absl::Status ShrinkOrReplace() {
  return absl::FailedPreconditionError(
      "some ranks asked to shrink the group, and others to replace ranks; all must ask the same");
}

// The name that a join, or a regrouping, asks for.
QualifiedName NameAskedFor(const State& state, const Client& caller,
                           const v1::JoinRequest& request) {
  const Group* old = state.groups.Find({request.succession().member().group_id(), caller.space});
  return caller.Qualify(request.name(), old != nullptr ? old->name().launch : request.launch());
}

absl::StatusOr<Member> NewMember(State& state, Client& caller, const v1::JoinRequest& request) {
  auto page = caller.TakeStatusPage(request.status_page_ticket());
  SYMM_RETURN_IF_ERROR(caller.set_ups.CheckNew(request.key()));
  SYMM_RETURN_IF_ERROR(page.status());
  SYMM_RETURN_IF_ERROR(state.quotas.CheckRoom(caller.space.uid, &Quotas::ranks));
  if (state.formations.Find(NameAskedFor(state, caller, request)) == nullptr) {
    SYMM_RETURN_IF_ERROR(state.quotas.CheckRoom(caller.space.uid, &Quotas::groups));
  }
  Member member{.rank = request.rank(),
                .client = caller.id,
                .device = request.device(),
                .mapping = *std::move(page)};
  member.info.set_instance(caller.instance);
  member.info.set_key(request.key());
  member.info.set_pid(caller.pid);
  member.info.set_previous_rank(request.has_succession() ? request.rank() : -1);
  return member;
}

absl::StatusOr<Group*> EndGeneration(State& state, Client& caller, const v1::JoinRequest& request) {
  const v1::MemberId& old = request.succession().member();
  SYMM_ASSIGN_OR_RETURN(Group* const group, state.groups.FindHeld(caller, old));
  if (request.name() != group->name().name || request.rank() != old.rank() ||
      request.size() != group->size()) {
    return Invalid("a succession needs the old generation's name, size and rank");
  }
  SYMM_RETURN_IF_ERROR(group->End(request.succession()));
  caller.set_ups.Add(request.key());
  return group;
}

}  // namespace

absl::Status HandleJoin(State& state, Client& caller, const v1::JoinRequest& request,
                        absl::Time now, Reply<v1::JoinReply>& reply) {
  SYMM_ASSIGN_OR_RETURN(Member member, NewMember(state, caller, request));
  SYMM_RETURN_IF_ERROR(Validate(request));
  const QualifiedName name = NameAskedFor(state, caller, request);
  if (request.has_succession()) {
    SYMM_ASSIGN_OR_RETURN(Group* const old, EndGeneration(state, caller, request));
    if (old->shrink().waiting() > 0) {
      old->shrink().Fail(ShrinkOrReplace());
      if (Formation* open = state.formations.Find(old->name())) open->Fail(ShrinkOrReplace(), now);
      return ShrinkOrReplace();
    }
  } else {
    SYMM_RETURN_IF_ERROR(state.groups.CheckVacant(name, request.rank()));
    caller.set_ups.Add(request.key());
  }
  state.formations.Add(name, {std::move(member), request, std::move(reply)}, now);
  return absl::OkStatus();
}

absl::Status HandleShrink(State& state, Client& caller, const v1::JoinRequest& request,
                          absl::Time now, Reply<v1::JoinReply>& reply) {
  SYMM_ASSIGN_OR_RETURN(Member member, NewMember(state, caller, request));
  SYMM_RETURN_IF_ERROR(Validate(request));
  SYMM_ASSIGN_OR_RETURN(Group* const old, EndGeneration(state, caller, request));
  Formation* open = state.formations.Find(old->name());
  const auto replaces = [&](const Arrival& arrival) {
    return arrival.reply && arrival.Succeeds(old->identity().id);
  };
  if (open != nullptr && std::ranges::any_of(open->arrivals(), replaces)) {
    open->Fail(ShrinkOrReplace(), now);
    return ShrinkOrReplace();
  }
  old->shrink().Add({std::move(member), request, std::move(reply)}, now);
  return absl::OkStatus();
}

// The new groups form in one step, so a rank that dies is always in a group that can say so.
absl::Status HandleSplit(State& state, Client& caller, const v1::SplitRequest& request,
                         absl::Time now, Reply<v1::JoinReply>& reply) {
  absl::StatusOr<Member> member = NewMember(state, caller, request.join());
  SYMM_ASSIGN_OR_RETURN(Group* const group, state.groups.FindHeld(caller, request.member()));
  SYMM_RETURN_IF_ERROR(Validate(request));
  SYMM_RETURN_IF_ERROR(caller.set_ups.CheckNew(request.join().key()));
  SYMM_RETURN_IF_ERROR(group->splits().CheckRoom(request.number()));
  SYMM_RETURN_IF_ERROR(state.quotas.CheckRoom(caller.space.uid, &Quotas::windows));
  PendingSplit pending{request};
  if (!request.has_error() && request.color() != kNoColor) {
    if (absl::IsResourceExhausted(member.status())) {
      ToProto(member.status(), pending.request.mutable_error());
    } else {
      SYMM_ASSIGN_OR_RETURN(pending.member, std::move(member));
    }
  }
  caller.set_ups.Add(request.join().key());
  for (Formation& part : group->splits().Add(std::move(pending), now, std::move(reply)))
    state.formations.AddChild(*group, std::move(part), now);
  return absl::OkStatus();
}

absl::Status HandleLeave(State& state, const Client& caller,
                         const v1::ChannelRequest::Rank& request, absl::Time /*now*/) {
  SYMM_ASSIGN_OR_RETURN(Group* const group, state.groups.FindHeld(caller, request));
  group->Leave(request.rank(), request.keeps_windows());
  return absl::OkStatus();
}

absl::Status HandleAbort(State& state, const Client& caller,
                         const v1::ChannelRequest::Rank& request, absl::Time /*now*/) {
  SYMM_ASSIGN_OR_RETURN(Group* const group, state.groups.FindHeld(caller, request));
  group->Abort(request.rank() + 1);
  // Unlike the abort that began it, this one also ends a regrouping.
  const absl::Status cause = ExplainAbort(request.rank() + 1).status;
  group->shrink().Fail(cause);
  const auto succeeds = [&](const Arrival& arrival) {
    return arrival.Succeeds(request.group_id());
  };
  for (auto& [name, formation] : state.formations) {
    if (name.Unscoped() == group->name() && std::ranges::any_of(formation.arrivals(), succeeds))
      formation.Cancel(cause);
  }
  return absl::OkStatus();
}

absl::Status HandleAbortGroup(State& state, const Client& caller, const v1::Selector& selector,
                              absl::Time /*now*/) {
  std::set<QualifiedName> names;
  std::vector<Group*> groups;
  std::vector<Formation*> formations;
  for (auto& [key, group] : state.groups) {
    if (!caller.Sees(key.space) || !Selects(selector, group.name().name, key.id)) continue;
    names.insert(group.name());
    groups.push_back(&group);
  }
  for (auto& [name, formation] : state.formations) {
    if (!caller.Sees(name.space) || !Selects(selector, name.name, 0) || formation.withdrawn())
      continue;
    names.insert(name.Unscoped());
    formations.push_back(&formation);
  }
  SYMM_RETURN_IF_ERROR(CheckSelection(selector, "group", names.size()));
  const absl::Status cause = ExplainAbort(abi::AbortWord::kByOperator).status;
  for (Group* group : groups) {
    group->Abort(abi::AbortWord::kByOperator);
    group->shrink().Fail(cause);
  }
  for (Formation* formation : formations) formation->Cancel(cause);
  return absl::OkStatus();
}

}  // namespace symm::daemon

#include "daemon/core/listing.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "proto/rules.h"

namespace symm::daemon {
namespace {

template <typename Visit>
void ForEachVisibleGroup(const State& state, ClientId viewer, Visit visit) {
  for (const auto& [id, group] : state.groups) {
    if (group.identity().space == state.clients.at(viewer).space) visit(group);
  }
}

const char* StateOf(const Group& group) {
  const auto any = [&](MemberState state) {
    return std::ranges::count(group.members(), state, &Member::state) > 0;
  };
  if (group.aborted() || any(MemberState::kLost)) return "failed";
  return any(MemberState::kLeft) ? "closing" : "active";
}

const char* StateOf(const Member& member) {
  if (member.present()) return "active";
  return member.state == MemberState::kLeft ? "left" : "lost";
}

void AddMember(v1::GroupInfo& info, const Member& member, const char* state) {
  v1::GroupInfo::Member& entry = *info.add_members();
  entry.set_rank(member.rank);
  entry.set_state(state);
  entry.set_client_id(member.client);
  entry.set_pid(member.pid);
  entry.set_device(member.device.uuid());
}

void AddAllocation(v1::AllocationsReply& reply, const Group& group, uint64_t number,
                   const Window& window, bool pending) {
  v1::AllocationInfo& info = *reply.add_allocations();
  info.set_id(window.id);
  info.set_name(window.name);
  info.set_group(group.identity().name);
  info.set_group_id(group.identity().id);
  info.set_kind(number == kScratchNumber ? "scratch" : "window");
  info.set_handle(
      absl::AsciiStrToLower(absl::StripPrefix(v1::HandleKind_Name(window.kind), "HANDLE_KIND_")));
  info.set_multicast(window.multicast != nullptr);
  info.set_no_multicast(window.no_multicast);
  info.set_bytes(window.bytes);
  info.set_ranks(static_cast<int>(group.members().size()));
  for (const Member& member : group.members()) {
    if (window.holders.test(member.rank)) info.add_holders(member.rank);
  }
  const char* published = info.holders_size() == info.ranks() ? "active" : "releasing";
  info.set_state(pending ? "pending" : published);
}

}  // namespace

v1::StatusReply Summarise(const State& state, ClientId viewer, absl::Time now) {
  v1::StatusReply reply;
  size_t descriptors = 0;
  for (const auto& [id, client] : state.clients) {
    if (client.space != state.clients.at(viewer).space) continue;
    reply.set_clients(reply.clients() + 1);
    descriptors += client.deposits.size();
  }
  ForEachVisibleGroup(state, viewer, [&](const Group& group) {
    for (const auto& [number, open] : group.rendezvous()) descriptors += open.descriptors();
    for (const auto& [number, window] : group.windows()) {
      reply.set_allocations(reply.allocations() + 1);
      reply.set_allocated_bytes(reply.allocated_bytes() + window.bytes * group.members().size());
    }
  });
  reply.set_groups(ListGroups(state, viewer, now).groups_size());
  reply.set_descriptors(static_cast<uint32_t>(descriptors));
  return reply;
}

v1::GroupsReply ListGroups(const State& state, ClientId viewer, absl::Time now) {
  v1::GroupsReply reply;
  ForEachVisibleGroup(state, viewer, [&](const Group& group) {
    v1::GroupInfo& info = *reply.add_groups();
    info.set_id(group.identity().id);
    info.set_name(group.identity().name);
    info.set_generation(group.identity().generation);
    info.set_size(static_cast<int>(group.members().size()));
    info.set_state(StateOf(group));
    info.set_age_seconds(absl::ToInt64Seconds(now - group.identity().created));
    info.set_windows(
        static_cast<uint32_t>(group.windows().size() - group.windows().count(kScratchNumber)));
    for (const Member& member : group.members()) AddMember(info, member, StateOf(member));
    if (const auto scratch = group.windows().find(kScratchNumber);
        scratch != group.windows().end()) {
      info.set_multicast(scratch->second.multicast != nullptr);
      info.set_no_multicast(scratch->second.no_multicast);
    }
  });
  for (const auto& [name, formation] : state.formations) {
    if (name.space != state.clients.at(viewer).space) continue;
    v1::GroupInfo& info = *reply.add_groups();
    info.set_name(name.name);
    info.set_size(formation.arrivals().front().request.size());
    info.set_state("forming");
    info.set_age_seconds(absl::ToInt64Seconds(now - formation.started()));
    for (const auto& arrival : formation.arrivals()) AddMember(info, arrival.member, "joining");
    std::ranges::sort(*info.mutable_members(), {}, &v1::GroupInfo::Member::rank);
  }
  return reply;
}

v1::AllocationsReply ListAllocations(const State& state, ClientId viewer, absl::Time /*now*/) {
  v1::AllocationsReply reply;
  ForEachVisibleGroup(state, viewer, [&](const Group& group) {
    for (const auto& [number, window] : group.windows()) {
      AddAllocation(reply, group, number, window, /*pending=*/false);
    }
    for (const auto& [number, open] : group.rendezvous()) {
      if (!open.failed()) AddAllocation(reply, group, number, open.Outline(), /*pending=*/true);
    }
  });
  return reply;
}

v1::ClientsReply ListClients(const State& state, ClientId viewer, absl::Time now) {
  std::map<ClientId, uint32_t> ranks;
  ForEachVisibleGroup(state, viewer, [&](const Group& group) {
    for (const Member& member : group.members()) ranks[member.client] += member.present() ? 1 : 0;
  });
  v1::ClientsReply reply;
  for (const auto& [id, client] : state.clients) {
    if (client.space != state.clients.at(viewer).space) continue;
    v1::ClientInfo& info = *reply.add_clients();
    info.set_id(id);
    info.set_pid(client.pid);
    info.set_uid(client.space.uid);
    info.set_program(client.program);
    info.set_age_seconds(absl::ToInt64Seconds(now - client.connected));
    info.set_ranks(ranks[id]);
    info.set_is_caller(id == viewer);
  }
  return reply;
}

}  // namespace symm::daemon

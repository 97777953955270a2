#include "tools/symmctl/listings.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <map>
#include <set>

#include "client/src/session/discovery.h"
#include "platform/text.h"
#include "tools/symmctl/json.h"
#include "tools/symmctl/table.h"

namespace symm::ctl {
namespace {

using absl::StrCat;
using client::Connection;

template <typename Reply>
absl::Status Show(absl::StatusOr<Reply> (Connection::*ask)(), Table (*tabulate)(const Reply&),
                  bool json) {
  SYMM_ASSIGN_OR_RETURN(const auto connection, client::ConnectToDaemon({.start_private = false}));
  SYMM_ASSIGN_OR_RETURN(const Reply reply, (*connection.*ask)());
  if (json) {
    std::cout << ToJson(reply) << '\n';
  } else {
    tabulate(reply).Print(std::cout);
  }
  return absl::OkStatus();
}

std::string Age(uint64_t seconds) { return HumanDuration(absl::Seconds(seconds)); }

template <typename Info>
const char* YesOrNo(const Info& info) {
  if (info.multicast()) return "yes";
  return info.no_multicast().empty() ? "-" : "no";
}

Table Tabulate(const v1::StatusReply& status) {
  Table table({"", ""});
  table.Add({"version", StrCat(status.version(), " (protocol ", status.protocol_version(), ")")});
  table.Add({"pid", StrCat(status.pid())});
  table.Add({"runtime dir", status.runtime_dir()});
  table.Add({"uptime", Age(status.uptime_seconds())});
  table.Add({"resident", HumanBytes(status.resident_bytes())});
  table.Add({"multicast",
             StrCat(status.multicast_slots_used(), " of ", status.multicast_slots(), " slots")});
  table.Add({"clients", StrCat(status.clients())});
  table.Add({"groups", StrCat(status.groups())});
  table.Add({"allocations",
             StrCat(status.allocations(), " (", HumanBytes(status.allocated_bytes()), ")")});
  table.Add({"descriptors", StrCat(status.descriptors())});
  return table;
}

// Such as "active 0, 1, 3; lost 2".
std::string RanksByState(const v1::GroupInfo& group) {
  std::map<std::string, std::vector<int>> ranks;
  std::set<int> present;
  for (const auto& member : group.members()) {
    ranks[member.state()].push_back(member.rank());
    present.insert(member.rank());
  }
  for (int rank = 0; rank < group.size(); ++rank) {
    if (!present.contains(rank)) ranks["missing"].push_back(rank);
  }
  return absl::StrJoin(ranks, "; ", [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.first, " ", NumberList(entry.second));
  });
}

std::string DevicesOf(const v1::GroupInfo& group) {
  constexpr size_t kShortUuid = 12;
  std::set<std::string> devices;
  for (const auto& member : group.members()) devices.insert(member.device());
  return devices.size() == 1 ? devices.begin()->substr(0, kShortUuid)
                             : StrCat(devices.size(), " devices");
}

Table Tabulate(const v1::GroupsReply& reply) {
  Table table({"NAME", ">ID", ">GEN", ">SIZE", "STATE", "DEVICE", "MULTICAST", ">WINDOWS", ">AGE",
               "RANKS"});
  for (const v1::GroupInfo& group : reply.groups()) {
    const auto once_formed = [&](uint64_t value) { return group.id() == 0 ? "-" : StrCat(value); };
    table.Add({group.name(), once_formed(group.id()), once_formed(group.generation()),
               StrCat(group.size()), group.state(), DevicesOf(group), YesOrNo(group),
               once_formed(group.windows()), Age(group.age_seconds()), RanksByState(group)});
    // Nobody expects it of the host.
    if (!group.no_multicast().empty() && DevicesOf(group) != "host") {
      table.Note(StrCat(Quote(group.name()), " has no multicast: ", group.no_multicast()));
    }
  }
  return table;
}

Table Tabulate(const v1::AllocationsReply& reply) {
  Table table({">ID", "NAME", "GROUP", "KIND", "HANDLE", "MULTICAST", ">PER RANK", ">TOTAL",
               "STATE", "HELD BY"});
  for (const v1::AllocationInfo& info : reply.allocations()) {
    table.Add({StrCat(info.id()), info.name(), info.group(), info.kind(), info.handle(),
               YesOrNo(info), HumanBytes(info.bytes()), HumanBytes(info.bytes() * info.ranks()),
               info.state(), NumberList({info.holders().begin(), info.holders().end()})});
    if (!info.no_multicast().empty() && info.kind() == "window") {
      table.Note(StrCat("window ", info.id(), " has no multicast: ", info.no_multicast()));
    }
  }
  return table;
}

Table Tabulate(const v1::ClientsReply& reply) {
  Table table({">ID", ">PID", ">UID", "PROGRAM", ">RANKS", ">AGE"});
  for (const v1::ClientInfo& info : reply.clients()) {
    table.Add({StrCat(info.id()), StrCat(info.pid()), StrCat(info.uid()), info.program(),
               StrCat(info.ranks()), Age(info.age_seconds())});
  }
  return table;
}

}  // namespace

absl::Status ShowStatus(bool json) { return Show(&Connection::GetStatus, Tabulate, json); }
absl::Status ShowGroups(bool json) { return Show(&Connection::ListGroups, Tabulate, json); }
absl::Status ShowAllocations(bool json) {
  return Show(&Connection::ListAllocations, Tabulate, json);
}
absl::Status ShowClients(bool json) { return Show(&Connection::ListClients, Tabulate, json); }

}  // namespace symm::ctl

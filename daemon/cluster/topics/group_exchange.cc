#include "daemon/cluster/topics/group_exchange.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace symm::daemon {

void GroupExchange::Update(std::vector<Snapshot::Group> groups, absl::Time now) {
  std::map<std::string, Entry> before = std::exchange(groups_, {});
  for (Snapshot::Group& local : groups) {
    const auto same = [&](const auto& entry) { return entry.second.local.key == local.key; };
    const auto known = std::ranges::find_if(before, same);
    Entry& group = known != before.end() ? groups_.insert(before.extract(known)).position->second
                                         : groups_[keys_.TagOf(local.secret)];
    if (group.key.empty()) {
      group.key = keys_.KeyOf(local.secret);
      if (!local.recovered) group.founded = group.vouched_at = now;
    }
    group.local = std::move(local);
  }
}

bool GroupExchange::Apply(const Folder& folder, const LeaseView& leases, absl::Time now) {
  due_ = absl::InfiniteFuture();
  bool news = false;
  for (auto& [tag, group] : groups_) {
    // After news, what the registry last said of the peers is out of date.
    news |= ApplyStates(tag, group, folder, now) || ApplyAbsences(tag, group, folder, leases, now);
  }
  return news;
}

void GroupExchange::AddDesired(std::vector<DesiredKey>& desired) const {
  for (const auto& [tag, group] : groups_) {
    desired.push_back({keys_.prefix(), absl::StrCat(keys_.node(), "/group-", tag),
                       group.local.state.SerializeAsString(), group.key});
  }
}

bool GroupExchange::ApplyStates(const std::string& tag, Entry& group, const Folder& folder,
                                absl::Time now) {
  std::multimap<int64_t, GroupStates::value_type> by_age;
  for (const auto& [node, peer] : group.local.peers) {
    const auto entry = folder.entries.find(absl::StrCat(node, "/group-", tag));
    if (entry == folder.entries.end()) continue;
    const int64_t revision = entry->second.revision;
    v1::GroupState state;
    if (std::exchange(group.heard[node], revision) != revision &&
        keys_.Unseal(group.key, entry->first, entry->second, state)) {
      by_age.emplace(revision, std::pair(node, std::move(state)));
    }
  }
  if (by_age.empty()) return false;
  GroupStates states;
  for (auto& [revision, state] : by_age) states.push_back(std::move(state));
  registry_.Replicate(now, &Replicator::ApplyStates, group.local.key, states, now);
  return true;
}

std::optional<Absence> GroupExchange::Explain(const std::string& node, Entry& group,
                                              const LeaseView& leases, absl::Time now) {
  // The end of a lease reaches this folder and that of the nodes at once, but not in one message.
  constexpr absl::Duration kSkew = absl::Milliseconds(200);
  const auto passed = [&](absl::Time time) {
    if (now < time) due_ = std::min(due_, time);
    return now >= time;
  };
  const Snapshot::Peer& peer = group.local.peers.at(node);
  if (!peer.heard && !group.local.recovered) return Absence::kWithdrew;
  // After an outage every lease may have ended, and each node gets the length of one to come back.
  if (group.founded < leases.in_touch_since && !passed(leases.in_touch_since + leases.lease))
    return std::nullopt;

  if (!leases.is_up(node)) {
    group.missing.erase(node);
    return peer.given_up ? std::nullopt : std::optional(Absence::kSilent);
  }
  const absl::Time missing = group.missing.emplace(node, now).first->second;
  if (!peer.given_up && !group.local.finished)
    return leases.granted_at > group.vouched_at ? Absence::kWentOn : Absence::kSilent;
  // The node whose rank is the last to go takes its key away without a word. One that is back from
  // being lost may yet hear from its ranks.
  if (!passed(missing + (peer.given_up ? leases.lease : kSkew))) return std::nullopt;
  return Absence::kFinished;
}

bool GroupExchange::ApplyAbsences(const std::string& tag, Entry& group, const Folder& folder,
                                  const LeaseView& leases, absl::Time now) {
  bool news = false;
  bool all_there = true;
  for (const auto& [node, peer] : group.local.peers) {
    if (folder.entries.contains(absl::StrCat(node, "/group-", tag)) ||
        (!peer.heard && keys_.JoinFor(group.local.roster, node) != nullptr)) {
      group.missing.erase(node);
      continue;
    }
    all_there &= peer.given_up;
    if (const std::optional<Absence> absence = Explain(node, group, leases, now)) {
      registry_.Replicate(now, &Replicator::ApplyAbsence, group.local.key, node, *absence);
      news = true;
    }
  }
  if (all_there) group.vouched_at = now;
  return news;
}

}  // namespace symm::daemon

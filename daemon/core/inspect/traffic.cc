#include "daemon/core/inspect/traffic.h"

#include <algorithm>

#include "platform/text.h"

namespace symm::daemon {
namespace {

Traffic TrafficOf(const v1::GroupHistory& group) {
  Traffic traffic{.calls = static_cast<double>(group.calls()),
                  .bytes = static_cast<double>(group.bytes())};
  for (const v1::RankHistory& rank : group.ranks()) {
    if (rank.recorded()) traffic.awaited_seconds[rank.rank()] = rank.awaited_seconds();
    if (rank.straggler()) traffic.late_ratios[rank.rank()] = rank.late_ratio();
  }
  return traffic;
}

void AddCounters(const Traffic& part, Traffic& total) {
  total.calls += part.calls;
  total.bytes += part.bytes;
  for (const auto& [rank, seconds] : part.awaited_seconds) total.awaited_seconds[rank] += seconds;
}

// These are means over the ranks that the daemon has heard from, and more may reconnect.
void KeepFromFalling(const Traffic& before, Traffic& now) {
  for (const auto& [rank, seconds] : before.awaited_seconds)
    now.awaited_seconds[rank] = std::max(now.awaited_seconds[rank], seconds);
}

}  // namespace

std::vector<Traffic> TrafficTotals::Update(const v1::HistoryReply& running) {
  NamesByUid now;
  for (const v1::GroupHistory& group : running.groups()) {
    const v1::GroupInfo& info = group.group();
    now[info.uid()][Printable(info.name(), name_bytes_)].running[info.id()] = TrafficOf(group);
  }
  const MutexLock lock(mutex_);
  std::vector<Traffic> chosen;
  for (auto& [uid, names] : now) {
    const auto first = std::ssize(chosen);
    for (auto& [name, groups] : names) {
      const Name& before = names_[uid][name];
      groups.ended = before.ended;
      for (const auto& [id, traffic] : before.running) {
        const auto same = groups.running.find(id);
        if (same == groups.running.end()) {
          AddCounters(traffic, groups.ended);
        } else {
          KeepFromFalling(traffic, same->second);
        }
      }
      Traffic& total = chosen.emplace_back(Traffic{.uid = uid, .name = name});
      AddCounters(groups.ended, total);
      for (const auto& [id, traffic] : groups.running) {
        AddCounters(traffic, total);
        for (const auto& [rank, late] : traffic.late_ratios)
          total.late_ratios[rank] = std::max(total.late_ratios[rank], late);
      }
      if (total.calls == 0) chosen.pop_back();
    }
    std::ranges::stable_sort(
        chosen.begin() + first, chosen.end(), std::greater(),
        [](const Traffic& each) { return std::pair(!each.late_ratios.empty(), each.calls); });
    chosen.resize(std::min(chosen.size(), first + names_per_uid_));
  }
  names_ = std::move(now);
  return chosen;
}

}  // namespace symm::daemon

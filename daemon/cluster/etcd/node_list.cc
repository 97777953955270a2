#include "daemon/cluster/etcd/node_list.h"

#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include "daemon/cluster/etcd/lease.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

constexpr const char* kLost = "lost";

bool SaidFarewell(const Folder& folder, const std::string& node) {
  const auto last = folder.erased.find(node);
  return last != folder.erased.end() &&
         ReadNodeRecord(last->second).value_or(v1::NodeRecord()).stopping();
}

}  // namespace

std::string DescribeUnreadable(const std::string& key, std::string_view why) {
  return "the key " + Quote(key) + " in etcd is ignored: it " + std::string(why);
}

void NodeList::Update(const std::string& prefix, const Folder& folder) {
  if (std::exchange(revision_, folder.revision) == folder.revision) return;
  std::map<std::string, v1::NodeInfo> before = std::exchange(nodes_, {});
  unreadable_.clear();
  for (const auto& [name, entry] : folder.entries) {
    const absl::StatusOr<v1::NodeRecord> record =
        CheckNodeName("node", name).ok() ? ReadNodeRecord(entry.value) : Invalid("names no node");
    before.erase(name);
    if (!record.ok())
      unreadable_.push_back(
          DescribeUnreadable(prefix + name, std::string(record.status().message())));
    if (!record.ok() || record->stopping()) continue;
    v1::NodeInfo& info = nodes_[name];
    info.set_name(name);
    info.set_state("up");
    info.set_version(Printable(record->version(), 64));
    info.set_since_unix_seconds(record->started_unix_seconds());
    info.set_lease_seconds(record->lease_seconds());
  }
  size_t lost = 0;
  for (auto& [name, info] : before) {
    if (SaidFarewell(folder, name) || ++lost > kMostLost) continue;
    if (info.state() != kLost) {
      spdlog::warn("node {} is lost: its lease has ended", name);
      info.set_state(kLost);
      info.set_since_unix_seconds(absl::ToUnixSeconds(absl::Now()));
    }
    nodes_[name] = std::move(info);
  }
}

bool NodeList::IsUp(const std::string& node) const {
  const auto found = nodes_.find(node);
  return found != nodes_.end() && found->second.state() != kLost;
}

}  // namespace symm::daemon

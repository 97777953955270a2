// What the cluster's thread and etcd do for a registry, with no thread, socket or clock.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "daemon/cluster/topics/topic.h"

namespace symm::daemon {

// A node of a cluster whose store is a Folder, with whole keys for names.
class FakeEtcdClient {
 public:
  struct Written {
    DesiredKey desired;
    std::string value;
  };

  explicit FakeEtcdClient(std::string node) : node_(std::move(node)) {}

  // Also for the daemon that follows the first, which takes over its keys.
  void Attach(Registry& registry) {
    topics_.clear();
    registry_ = &registry;
    v1::NodesReply cluster;
    cluster.set_node(node_);
    registry.SetCluster(cluster);
  }

  // Until the next call, the node sees the store as it is now.
  void Read(const Folder& store) { seen_ = store; }

  // One turn of the thread. Returns how many keys it could not read.
  size_t Step(Folder& store, const LeaseView& leases, absl::Time now) {
    size_t unreadable = 0;
    Update(now);
    for (auto& [name, topic] : topics_) {
      const std::string& prefix = topic.keys().prefix();
      Folder folder;
      for (const auto& [key, entry] : seen_.entries) {
        if (key.starts_with(prefix)) folder.entries[key.substr(prefix.size())] = entry;
      }
      topic.Apply(folder, leases, now);
      unreadable += topic.keys().unreadable().size();
    }
    Update(now);
    std::vector<DesiredKey> desired;
    for (auto& [name, topic] : topics_) topic.AddDesired(desired);
    Write(store, desired);
    return unreadable;
  }

  const std::string& node() const { return node_; }
  const std::map<std::string, Written>& written() const { return written_; }  // By key.

 private:
  void Update(absl::Time now) {
    Snapshot snapshot = registry_->TakeSnapshot(now);
    for (const auto& [name, local] : snapshot.topics)
      topics_.try_emplace(name, *registry_, "/", node_, name);
    for (auto& [name, topic] : topics_) topic.Update(snapshot.topics[name], now);
    std::erase_if(topics_, [](const auto& entry) { return entry.second.idle(); });
  }

  // It also repairs a key that something else has changed.
  void Write(Folder& store, const std::vector<DesiredKey>& desired) {
    std::map<std::string, Written> before = std::exchange(written_, {});
    ++store.revision;
    const auto holds = [&](const auto& condition) {
      const auto found = store.entries.find(condition.first);
      return found != store.entries.end() && found->second.revision == condition.second;
    };
    for (const DesiredKey& wanted : desired) {
      const std::string key = wanted.folder + wanted.name;
      if (auto old = before.extract(key)) {
        const Written& last = written_.insert(std::move(old)).position->second;
        if (last.desired.plain == wanted.plain && store.entries.contains(key) &&
            store.entries.at(key).value == last.value) {
          continue;
        }
      }
      if (!std::ranges::all_of(wanted.conditions, holds)) continue;
      written_[key] = {wanted, Wrap(Seal(wanted.key, wanted.name, wanted.plain))};
      store.entries[key] = {written_[key].value, store.revision};
    }
    for (const auto& [key, unwanted] : before) store.entries.erase(key);
  }

  const std::string node_;
  Registry* registry_ = nullptr;
  std::map<QualifiedName, Topic> topics_;
  Folder seen_;
  std::map<std::string, Written> written_;
};

}  // namespace symm::daemon

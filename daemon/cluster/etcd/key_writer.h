#pragma once

#include <map>
#include <string>
#include <vector>

#include "daemon/cluster/etcd/etcd.h"
#include "daemon/cluster/etcd/mirror.h"

namespace symm::daemon {

// Makes this node's keys in etcd what they should be. No daemon writes another's.
class KeyWriter {
 public:
  // Writes those that differ, in their order, and then erases those that are wanted no more.
  absl::Status Write(Etcd& etcd, int64_t lease, const Mirror& mirror,
                     const std::vector<DesiredKey>& desired);
  // Erases the lease's other keys: an earlier daemon's, and those of a write that took effect late.
  absl::Status Sweep(Etcd& etcd, int64_t lease, const std::string& spared);
  // Has everything written again.
  void Doubt() {
    for (auto& [key, written] : written_) written.revision = 0;
  }

 private:
  struct Written {
    std::string plain;
    std::string value;
    int64_t lease = 0;
    int64_t revision = 0;  // 0 unless it is known to have been written.
  };

  bool IsCurrent(const DesiredKey& wanted, int64_t lease, const Mirror& mirror) const;
  void Add(const DesiredKey& wanted, int64_t lease, pb::TxnRequest& request);
  // Empties `request`. Unless `whole`, only once it is near etcd's limits.
  absl::Status Commit(Etcd& etcd, pb::TxnRequest& request, bool whole);

  std::map<std::string, Written> written_;
};

}  // namespace symm::daemon

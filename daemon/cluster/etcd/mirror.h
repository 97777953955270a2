#pragma once

#include <map>
#include <set>
#include <string>

#include "daemon/cluster/etcd/etcd.h"
#include "daemon/cluster/folder.h"

namespace symm::daemon {

// Copies of some of etcd's folders, kept current by watches.
//
// Each is listed once its watch has begun, and again whenever that has been interrupted. So no
// watch ever asks for history, and neither compaction nor a restore from a backup leaves a gap.
class Mirror {
 public:
  // Watches those folders and no others.
  absl::Status Follow(Etcd& etcd, const std::set<std::string>& prefixes);
  // Takes in the changes that have come.
  absl::Status Refresh(Etcd& etcd);

  // Null until it is current.
  const Folder* Find(const std::string& prefix) const;

 private:
  struct Copy {
    int64_t watch = 0;
    bool current = false;
    Folder folder;
  };

  absl::Status Take(Etcd& etcd, const pb::WatchResponse& news);

  std::map<std::string, Copy> copies_;
  std::map<int64_t, std::string> watches_;
  int64_t last_watch_ = 0;
};

}  // namespace symm::daemon

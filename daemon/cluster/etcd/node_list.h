#pragma once

#include <map>
#include <string>
#include <vector>

#include "daemon/cluster/folder.h"
#include "symm/v1/listings.pb.h"

namespace symm::daemon {

// The nodes that etcd has, and those that it has lost while this daemon looked on.
class NodeList {
 public:
  static constexpr size_t kMostLost = 1024;

  // `prefix` is the folder's.
  void Update(const std::string& prefix, const Folder& folder);

  bool IsUp(const std::string& node) const;
  const std::map<std::string, v1::NodeInfo>& nodes() const { return nodes_; }
  const std::vector<std::string>& unreadable() const { return unreadable_; }

 private:
  int64_t revision_ = 0;
  std::map<std::string, v1::NodeInfo> nodes_;
  std::vector<std::string> unreadable_;
};

// `why` follows "it".
std::string DescribeUnreadable(const std::string& key, std::string_view why);

}  // namespace symm::daemon

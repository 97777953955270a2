#pragma once

#include "client/python/shim/bootstrap/node_layout.h"
#include "client/python/shim/failure/failure_domain.h"

namespace symm::shim {

// Ranks of one of torch's groups, and the name under which they meet in symm's.
class Bootstrap {
 public:
  static Bootstrap OfAllRanks(const std::string& group_name, const NodeLayout& layout);
  static Bootstrap OfThisNode(const std::string& group_name, const NodeLayout& layout);

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Whether torch's group does.
  bool spans_nodes() const { return spans_nodes_; }

  // Joins these ranks' group for that purpose, and adds it to `domain`. `options` has all but the
  // name. A group of two names its `peer`.
  std::shared_ptr<const Group> Join(FailureDomain& domain, const std::string& purpose,
                                    GroupOptions options,
                                    int peer = FailureDomain::kEveryRank) const;

 private:
  Bootstrap(const std::string& group_name, const NodeLayout& layout, int rank, int size);

  int rank_;
  int size_;
  bool spans_nodes_;
  std::string name_;
};

}  // namespace symm::shim

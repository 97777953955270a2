#pragma once

#include "client/python/shim/failure_domain.h"
#include "client/python/shim/layout.h"

namespace symm::shim {

// Ranks of one of torch's groups, and the name under which they meet in symm's.
class Team {
 public:
  static Team OfAllRanks(const std::string& group_name, const Layout& layout);
  static Team OfThisNode(const std::string& group_name, const Layout& layout);

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Whether torch's group does.
  bool spans_nodes() const { return spans_nodes_; }

  // Joins the team's group for that purpose, and adds it to `domain`. `options` has all but the
  // name. A group of two names its `peer`.
  std::shared_ptr<const Group> Join(FailureDomain& domain, const std::string& purpose,
                                    GroupOptions options,
                                    int peer = FailureDomain::kEveryRank) const;

 private:
  Team(const std::string& group_name, const Layout& layout, int rank, int size);

  int rank_;
  int size_;
  bool spans_nodes_;
  std::string name_;
};

}  // namespace symm::shim

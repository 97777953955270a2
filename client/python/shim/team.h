#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "client/python/shim/layout.h"

namespace symm::shim {

// The ranks of one of torch's groups, and the name under which they meet in symm's.
class Team {
 public:
  Team(c10d::Store& store, const std::string& group_name, int rank, int size);
  // Only those on this rank's node.
  Team(c10d::Store& store, const std::string& group_name, const Layout& layout);

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Joins the team's group for that purpose. `options` has all but the name.
  std::shared_ptr<const Group> Join(const std::string& purpose, GroupOptions options) const;

 private:
  int rank_;
  int size_;
  std::string name_;
};

// Within what symm allows.
milliseconds UsableTimeout(milliseconds timeout);

}  // namespace symm::shim

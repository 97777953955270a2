#include "client/python/shim/team.h"

#include <algorithm>
#include <fstream>
#include <random>

namespace symm::shim {
namespace {

// The same in every container of a node.
std::string NodeId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

std::string Tame(std::string text) {
  text.resize(std::min<size_t>(text.size(), 64));
  std::ranges::replace_if(text, [](char each) { return each <= ' ' || each > '~'; }, '_');
  return text;
}

}  // namespace

// The first rank's proposal stands for good. A job restarted on the same store thus agrees on the
// old name, and forms its next generation.
Team::Team(c10d::Store& store, const std::string& group_name, int rank, int size)
    : rank_(rank), size_(size) {
  RefuseIfInert();
  const std::string proposal =
      c10::str("torch-", Tame(group_name), "-", std::hex, std::random_device()(), " ", NodeId());
  const std::string agreed = store.compareSet("symm/name", "", proposal);
  const size_t space = agreed.find(' ');
  TORCH_CHECK_WITH(DistBackendError, agreed.substr(space + 1) == NodeId(), "symm: rank ", rank,
                   " of group ", group_name,
                   " is on another node than a peer; use symm only for groups within one node");
  name_ = agreed.substr(0, space);
}

std::shared_ptr<const Group> Team::Join(const std::string& purpose, GroupOptions options) const {
  const WithoutGil released;
  options.name = name_ + "/" + purpose;
  return Own(ProcessClient().Join(options));
}

milliseconds UsableTimeout(milliseconds timeout) {
  return std::clamp<milliseconds>(timeout, milliseconds(1), std::chrono::days(365));
}

}  // namespace symm::shim

#include "client/python/shim/team.h"

#include <algorithm>
#include <random>

namespace symm::shim {
namespace {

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
  name_ = store.compareSet(
      "symm/name", "", c10::str("torch-", Tame(group_name), "-", std::hex, std::random_device()()));
}

// symm's errors number the node's ranks from 0, so the name says which they are.
Team::Team(c10d::Store& store, const std::string& group_name, const Layout& layout)
    : Team(store, group_name, layout.place(), static_cast<int>(layout.neighbours().size())) {
  if (layout.spans_nodes()) name_ += "/ranks-" + Tame(c10::Join(",", layout.neighbours()));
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

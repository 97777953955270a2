#include "client/python/shim/bootstrap/bootstrap.h"

#include <algorithm>

namespace symm::shim {
namespace {

std::string Tame(std::string text) {
  text.resize(std::min<size_t>(text.size(), 64));
  std::ranges::replace_if(text, [](char each) { return each <= ' ' || each > '~'; }, '_');
  return text;
}

}  // namespace

// The layout's token is new with each exchange, so no earlier run on the same store has this name.
Bootstrap::Bootstrap(const std::string& group_name, const NodeLayout& layout, int rank, int size)
    : rank_(rank),
      size_(size),
      spans_nodes_(layout.spans_nodes()),
      name_(c10::str("torch-", Tame(group_name), "-", layout.token())) {}

Bootstrap Bootstrap::OfAllRanks(const std::string& group_name, const NodeLayout& layout) {
  return {group_name, layout, layout.rank(), layout.size()};
}

// symm's errors number the node's ranks from 0, so the name says which they are.
Bootstrap Bootstrap::OfThisNode(const std::string& group_name, const NodeLayout& layout) {
  Bootstrap bootstrap(group_name, layout, layout.place(),
                      static_cast<int>(layout.neighbours().size()));
  if (layout.spans_nodes())
    bootstrap.name_ += "/ranks-" + Tame(c10::Join(",", layout.neighbours()));
  return bootstrap;
}

std::shared_ptr<const Group> Bootstrap::Join(FailureDomain& domain, const std::string& purpose,
                                             GroupOptions options, int peer) const {
  const WithoutGil released;
  options.name = name_ + "/" + purpose;
  options.flags |= SYMM_GROUP_ACROSS_LAUNCHES;
  std::shared_ptr<const Group> group =
      Own(new Group(domain.Finish(ProcessClient().StartJoin(options), peer)));
  domain.Add(group);
  return group;
}

}  // namespace symm::shim

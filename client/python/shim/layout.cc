#include "client/python/shim/layout.h"

#include <algorithm>
#include <map>

namespace symm::shim {

Layout::Layout(int rank, int size, std::vector<std::vector<int>> nodes)
    : rank_(rank), size_(size), nodes_(std::move(nodes)) {
  while (std::ranges::count(nodes_[node_], rank) == 0) ++node_;
  while (nodes_[node_][place_] != rank) ++place_;
}

Layout Layout::Exchange(c10d::Store& store, const std::string& group_name, int rank, int size,
                        milliseconds timeout) {
  RefuseIfInert();
  const WithoutGil released;
  std::vector<std::string> keys;
  keys.reserve(size);
  for (int each = 0; each < size; ++each) keys.push_back(c10::str("symm/node-of/", each));
  store.set(keys[rank], std::string(Translated([] { return ProcessClient().info(); }).node_id));
  if (timeout.count() == 0) timeout = store.getTimeout();
  try {
    store.wait(keys, timeout);
  } catch (const std::exception&) {
    std::vector<int> missing;
    for (int each = 0; each < size; ++each) {
      if (!store.check({keys[each]})) missing.push_back(each);
    }
    TORCH_CHECK_WITH(DistBackendError, missing.empty(),
                     "symm: ", missing.size() == 1 ? "rank " : "ranks ", c10::Join(", ", missing),
                     " of group ", group_name, " did not arrive within ", timeout.count(), " ms");
  }
  std::vector<std::vector<int>> nodes;
  std::map<std::vector<uint8_t>, size_t> by_id;
  int next = 0;
  for (const std::vector<uint8_t>& id : store.multiGet(keys)) {
    const auto [entry, is_new] = by_id.emplace(id, nodes.size());
    if (is_new) nodes.emplace_back();
    nodes[entry->second].push_back(next++);
  }
  return {rank, size, std::move(nodes)};
}

Layout Layout::Evened() const {
  const auto as_first = [&](const std::vector<int>& ranks) {
    return ranks.size() == nodes_.front().size();
  };
  if (std::ranges::all_of(nodes_, as_first)) return *this;
  std::vector<std::vector<int>> alone(size_);
  for (int each = 0; each < size_; ++each) alone[each] = {each};
  return {rank_, size_, std::move(alone)};
}

}  // namespace symm::shim

#pragma once

namespace symm::daemon {

// The value that a map has under `key`, or null.
template <typename Map>
auto* FindOrNull(Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found != map.end() ? &found->second : nullptr;
}

}  // namespace symm::daemon

#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace symm::daemon {

// The keys under one prefix, as of one revision of etcd's. Names leave the prefix out.
struct Folder {
  struct Entry {
    std::string value;
    int64_t revision = 0;
  };

  int64_t revision = 0;
  std::map<std::string, Entry> entries;
  // The last values of those that went in the latest changes.
  std::map<std::string, std::string> erased;
};

// A key that this daemon wants to have in etcd.
struct DesiredKey {
  std::string folder;
  std::string name;
  std::string plain;
  std::string key;  // To seal it under.
  // Keys that must still have these revisions, for it to be written.
  std::map<std::string, int64_t> conditions = {};
};

}  // namespace symm::daemon

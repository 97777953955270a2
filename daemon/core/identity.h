// How the daemon names things.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <string>

namespace symm::daemon {

using ClientId = uint64_t;

// Groups in other namespaces are invisible and unreachable.
struct Namespace {
  uid_t uid = 0;
  std::string job_key;

  auto operator<=>(const Namespace&) const = default;
};

struct QualifiedName {
  Namespace space;
  std::string name;
  // Sets apart a join across nodes that only the ranks of one split or shrink may enter.
  std::string scope = {};
  std::string launch = {};  // Empty under a job key, and for processes started by hand.

  QualifiedName Unscoped() const { return {space, name, {}, launch}; }
  QualifiedName InAnyLaunch() const { return {space, name}; }
  auto operator<=>(const QualifiedName&) const = default;
};

// Clients announce IDs after a restart, so an ID must not let one namespace block another's group.
struct GroupKey {
  uint64_t id = 0;
  Namespace space;

  auto operator<=>(const GroupKey&) const = default;
};

// A client as it stays the same from one connection, and one daemon, to the next.
struct Process {
  uid_t uid = 0;
  uint64_t instance = 0;

  auto operator<=>(const Process&) const = default;
};

// The last ID of each kind that was given out.
struct Counters {
  uint64_t client = 0;
  uint64_t group = 0;
  uint64_t window = 0;
  uint64_t retained = 0;
};

}  // namespace symm::daemon

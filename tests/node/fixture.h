// Jobs of member_program on the simulated node, through the real symmd.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/ranks.h"
#include "tests/support/simulated_node.h"

namespace symm::test {

using simulated::kDaemon;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;

class Job : public Ranks {
 public:
  explicit Job(SimulatedNode& node, std::string group = "tp")
      : node_(node), group_(std::move(group)) {}
  // Rank r on GPU r.
  Job(SimulatedNode& node, int size, const Steps& steps, const std::string& group = "tp",
      const Environment& environment = {})
      : Job(node, group) {
    for (int rank = 0; rank < size; ++rank) Add(size, rank, steps, environment);
  }

  // The next rank.
  void Add(int size, int device, Steps steps, const Environment& environment = {}) {
    steps.insert(steps.begin(), {Program("member_program"), std::to_string(device)});
    Append(node_.Start(steps, count(), size, group_, environment));
  }

 private:
  SimulatedNode& node_;
  std::string group_;
};

inline nlohmann::json Listing(const SimulatedNode& node, const char* what,
                              const Environment& environment = {}) {
  return nlohmann::json::parse(node.Ctl({what, "--json"}, environment).output);
}

// The simulated driver maps a page of each object that a process has a handle to.
inline size_t MulticastObjectsIn(pid_t pid) { return CountMappings(pid, "simulated-multicast"); }

// Whether the daemon and the switch come to hold exactly that many objects.
inline bool Settles(SimulatedNode& node, size_t objects) {
  return Eventually([&] {
    return std::cmp_equal(node.SlotsInUse(), objects) &&
           MulticastObjectsIn(node.daemon().process().pid()) == objects &&
           Listing(node, "status")["multicast_slots_used"] == objects;
  });
}

// A failure that a test injects, and a part of the message that every rank must then get.
struct Injected {
  const char* call;
  int who;
  CUresult result;
  const char* message;
  int skip = 0;
};

}  // namespace symm::test

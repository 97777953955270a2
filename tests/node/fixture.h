// Jobs of member_program on the simulated node, through the real symmd.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/simulated_node.h"

namespace symm::test {

using simulated::kDaemon;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using Steps = std::vector<std::string>;

class Job {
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
    ranks_.push_back(
        &node_.Start(steps, static_cast<int>(ranks_.size()), size, group_, environment));
  }

  Child& operator[](int rank) const { return *ranks_[rank]; }

  // What each has printed when all have reached `hold=number`.
  std::vector<std::string> Held(int number = 0) const {
    std::vector<std::string> outputs;
    for (const Child* rank : ranks_) {
      EXPECT_TRUE(rank->Prints("holding " + std::to_string(number)))
          << rank->output() << rank->errors();
      outputs.push_back(rank->output());
    }
    return outputs;
  }

  void Resume() const {
    for (const Child* rank : ranks_) rank->Signal(SIGUSR1);
  }

  // What each has printed by its end. One that is killed is left out.
  std::vector<std::string> Finish(int victim = -1) const {
    std::vector<std::string> outputs;
    for (int rank = 0; std::cmp_less(rank, ranks_.size()); ++rank) {
      EXPECT_EQ(ranks_[rank]->Wait(), rank == victim ? 128 + SIGKILL : 0) << ranks_[rank]->errors();
      if (rank != victim) outputs.push_back(ranks_[rank]->output());
    }
    return outputs;
  }

 private:
  SimulatedNode& node_;
  std::string group_;
  std::vector<Child*> ranks_;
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

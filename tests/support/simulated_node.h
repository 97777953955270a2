// Running the product's programs on 8 simulated GPUs.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "tests/support/programs.h"
#include "tests/support/simulated/node.h"

namespace symm::test {

// A simulated machine, and a real symmd on it. The test's own process stays outside, since a
// process loads only one driver.
//
//   SimulatedNode node;
//   node.Ctl({"run", "-n", "8", "--", "sh", "-c", "exec PROGRAM $RANK"});
class SimulatedNode {
 public:
  explicit SimulatedNode(std::vector<std::string> daemon_flags = {});

  simulated::NodeState& state() const { return node_.state(); }
  Daemon& daemon() { return daemon_; }
  // Puts a program on the node, and points it at the daemon.
  Environment environment() const;
  // Runs symmctl there.
  Outcome Ctl(std::vector<std::string> arguments, Environment extra = {}) const;
  // Starts one rank of `group`, which is killed when the node goes.
  Child& Start(std::vector<std::string> command, int rank, int size,
               const std::string& group = "tp", Environment extra = {});

  // `who` is a rank or simulated::kDaemon. Each lets `skip` calls through first, and lasts until
  // Heal.
  const simulated::Fault& Fail(const std::string& call, int who, CUresult result, int skip = 0);
  const simulated::Fault& Stall(const std::string& call, int who, int skip = 0);
  const simulated::Fault& Kill(const std::string& call, int who, int skip = 0);
  void Heal() const;

  int SlotsInUse() const { return node_.SlotsInUse(); }

 private:
  Environment DriverEnvironment() const;
  const simulated::Fault& Arm(simulated::Fault::Action action, const std::string& call, int who,
                              CUresult result, int skip) const;

  TempDir dir_;
  simulated::Node node_;
  Daemon daemon_;
  std::list<Child> ranks_;
};

}  // namespace symm::test

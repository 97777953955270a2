#include "tests/support/simulated_node.h"

#include <stdexcept>

#include "platform/environment.h"

namespace symm::test {

using simulated::Fault;

SimulatedNode::SimulatedNode(std::vector<std::string> daemon_flags)
    : node_(dir_.path() + "/node"), daemon_(std::move(daemon_flags), DriverEnvironment()) {}

Environment SimulatedNode::DriverEnvironment() const {
  const std::string library = Program("libsimulated_driver.so");
  return {{env::kCudaDriver, library},
          {env::kNvml, library},
          {env::kVisibleDevices, "0,1,2,3,4,5,6,7"},
          {simulated::kNodeVariable, dir_.path() + "/node"}};
}

Environment SimulatedNode::environment() const {
  Environment all = DriverEnvironment();
  all.merge(daemon_.environment());
  return all;
}

Outcome SimulatedNode::Ctl(std::vector<std::string> arguments, Environment extra) const {
  arguments.insert(arguments.begin(), Program("symmctl"));
  extra.merge(environment());
  return RunToEnd(std::move(arguments), std::move(extra));
}

Child& SimulatedNode::Start(std::vector<std::string> command, int rank, int size,
                            const std::string& group, Environment extra) {
  extra.insert({{env::kRank, std::to_string(rank)},
                {env::kWorldSize, std::to_string(size)},
                {env::kGroup, group}});
  extra.merge(environment());
  return ranks_.emplace_back(std::move(command), std::move(extra));
}

const Fault& SimulatedNode::Arm(Fault::Action action, const std::string& call, int who,
                                CUresult result, int skip) const {
  for (Fault& fault : state().faults) {
    if (fault.action != Fault::Action::kNone) continue;
    fault.call[call.copy(fault.call.data(), fault.call.size() - 1)] = '\0';
    fault.who = who;
    fault.skip = skip;
    fault.result = result;
    fault.matches = 0;
    fault.action = action;
    return fault;
  }
  throw std::runtime_error("the simulated node has no room for another fault");
}

const Fault& SimulatedNode::Fail(const std::string& call, int who, CUresult result, int skip) {
  return Arm(Fault::Action::kFail, call, who, result, skip);
}

const Fault& SimulatedNode::Stall(const std::string& call, int who, int skip) {
  return Arm(Fault::Action::kStall, call, who, CUDA_SUCCESS, skip);
}

const Fault& SimulatedNode::Kill(const std::string& call, int who, int skip) {
  return Arm(Fault::Action::kDie, call, who, CUDA_SUCCESS, skip);
}

void SimulatedNode::Heal() const {
  for (Fault& fault : state().faults) fault.action = Fault::Action::kNone;
}

}  // namespace symm::test

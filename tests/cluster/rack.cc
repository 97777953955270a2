#include "tests/cluster/rack.h"

#include "platform/environment.h"

namespace symm::test {

Rack::Rack(const EtcdServer& etcd, int nodes, const std::vector<std::string>& flags)
    : etcd_(etcd), fabric_(dir_.path() + "/rack") {
  state().imex_channel.fill(1);
  state().clique.fill(1);
  for (int each = 0; each < nodes; ++each) AddNode(flags);
  if (!Meets()) throw std::runtime_error("the nodes did not meet: " + node(0).process().errors());
}

Daemon& Rack::AddNode(const std::vector<std::string>& flags) {
  const int index = static_cast<int>(daemons_.size());
  std::vector<std::string> all = flags;
  for (const auto& [flag, value] :
       Environment{{"--etcd", etcd_.Endpoints()}, {"--node-name", "n" + std::to_string(index)}}) {
    if (std::ranges::count(flags, flag) == 0) all.insert(all.end(), {flag, value});
  }
  return *daemons_.emplace_back(std::make_unique<Daemon>(all, DriverEnvironment(index)));
}

Environment Rack::DriverEnvironment(int node) const {
  const std::string library = Program("libsimulated_driver.so");
  return {{env::kCudaDriver, library},
          {env::kNvml, library},
          {env::kVisibleDevices, "0,1,2,3,4,5,6,7"},
          {simulated::kNodeVariable, dir_.path() + "/rack"},
          {simulated::kTrayVariable, std::to_string(node)}};
}

Ranks Rack::Start(const std::vector<int>& nodes, const Steps& steps, const std::string& group,
                  const Environment& extra) {
  Ranks ranks;
  std::map<int, int> used;
  for (const int node : nodes) {
    ranks.Append(StartRank(node, used[node]++, ranks.count(), static_cast<int>(nodes.size()), steps,
                           group, extra));
  }
  return ranks;
}

Child& Rack::StartRank(int node, int device, int rank, int size, Steps steps,
                       const std::string& group, Environment extra) {
  steps.insert(steps.begin(), {Program("member_program"), std::to_string(device)});
  extra.insert({{env::kRank, std::to_string(rank)},
                {env::kWorldSize, std::to_string(size)},
                {env::kGroup, group},
                {env::kJobKey, kJobKey}});
  extra.merge(DriverEnvironment(node));
  extra.merge(daemons_[node]->environment());
  return ranks_.emplace_back(std::move(steps), std::move(extra));
}

Outcome Rack::Ctl(int node, std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), Program("symmctl"));
  Environment environment = daemons_[node]->environment();
  environment[env::kJobKey] = kJobKey;
  return RunToEnd(std::move(arguments), std::move(environment));
}

nlohmann::json Rack::Listing(int node, const std::string& what) const {
  return nlohmann::json::parse(Ctl(node, {what, "--json"}).output);
}

bool Rack::Meets() const {
  for (int node = 0; std::cmp_less(node, daemons_.size()); ++node) {
    const auto sees_all = [&] {
      const nlohmann::json listing = Listing(node, "nodes");
      size_t up = 0;
      for (const auto& other : listing["nodes"]) up += other["state"] == "up" ? 1 : 0;
      return listing["etcd_error"].get<std::string>().empty() && up == daemons_.size();
    };
    if (!Eventually(sees_all)) return false;
  }
  return true;
}

bool Rack::Empties() const {
  return Eventually([&] { return etcd_.Keys("/symm/groups/").empty(); });
}

uint64_t Rack::CountRequests() const {
  uint64_t sum = 0;
  for (int node = 0; std::cmp_less(node, daemons_.size()); ++node)
    sum += Listing(node, "nodes")["etcd_requests"].get<uint64_t>();
  return sum;
}

std::vector<int> Blocks(int nodes, int ranks_each) {
  std::vector<int> places;
  for (int node = 0; node < nodes; ++node) places.insert(places.end(), ranks_each, node);
  return places;
}

}  // namespace symm::test

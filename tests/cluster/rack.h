#pragma once

#include <list>
#include <nlohmann/json.hpp>

#include "tests/cluster/etcd_server.h"
#include "tests/support/ranks.h"
#include "tests/support/simulated/node.h"

namespace symm::test {

// Simulated nodes in one NVLink clique, each with a real symmd, named n0, n1 and so on.
class Rack {
 public:
  static constexpr const char* kJobKey = "the job's key";

  explicit Rack(const EtcdServer& etcd, int nodes = 0, const std::vector<std::string>& flags = {});

  // `flags` override the etcd and the name. It does not wait for etcd.
  Daemon& AddNode(const std::vector<std::string>& flags = {});
  Daemon& node(int index) const { return *daemons_[index]; }
  simulated::NodeState& state() const { return fabric_.state(); }

  // Rank r goes on nodes[r], and takes that node's next GPU.
  Ranks Start(const std::vector<int>& nodes, const Steps& steps, const std::string& group = "tp",
              const Environment& extra = {});
  Child& StartRank(int node, int device, int rank, int size, Steps steps,
                   const std::string& group = "tp", Environment extra = {});

  Outcome Ctl(int node, std::vector<std::string> arguments) const;
  nlohmann::json Listing(int node, const std::string& what) const;
  // What that node says of etcd: empty if all is well.
  std::string Trouble(int node) const { return Listing(node, "nodes")["etcd_error"]; }
  // Whether all come to be in touch, and to see each other.
  bool Meets() const;
  // Whether etcd comes to have no key of any group.
  bool Empties() const;
  uint64_t CountRequests() const;

 private:
  Environment DriverEnvironment(int node) const;

  const EtcdServer& etcd_;
  TempDir dir_;
  simulated::Node fabric_;
  std::vector<std::unique_ptr<Daemon>> daemons_;
  std::list<Child> ranks_;
};

// Such as 0, 0, 1, 1.
std::vector<int> Blocks(int nodes, int ranks_each);

}  // namespace symm::test

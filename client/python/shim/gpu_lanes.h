#pragma once

#include <map>

#include "client/python/shim/options.h"
#include "client/python/shim/streams.h"
#include "client/python/shim/team.h"

namespace symm::shim {

// A process group's groups on its GPU, each joined on first use: one of every rank, and those of
// two ranks for sends and receives. Thread-safe.
class GpuLanes {
 public:
  static constexpr int kEveryRank = FailureDomain::kEveryRank;

  struct Lane {
    std::shared_ptr<const Group> group;
    c10::Stream side;  // For asynchronous calls.
  };

  GpuLanes(DomainPtr domain, Team team, const Settings& settings, milliseconds timeout);

  // In a group of two, the lower rank is rank 0.
  Lane Join(c10::Device device, int peer);
  std::optional<Lane> Find(int peer);
  std::vector<Lane> All();
  // Once it has any.
  std::optional<c10::Device> device();
  void SetTimeout(milliseconds timeout);

 private:
  const DomainPtr domain_;
  const Team team_;
  const Settings settings_;
  std::atomic<milliseconds> timeout_;
  std::recursive_mutex joining_;  // A signal handler may run during a join.
  std::mutex mutex_;              // Guards the lanes.
  std::map<int, Lane> lanes_;
};

}  // namespace symm::shim

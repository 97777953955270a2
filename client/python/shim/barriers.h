#pragma once

#include "client/python/shim/gpu_lanes.h"
#include "client/python/shim/host_lane.h"
#include "client/python/shim/route.h"

namespace symm::shim {

class Backlog;

// A process group's barriers. They have a host group of their own, since another thread may be
// making collectives meanwhile, as an asynchronous checkpoint does. Thread-safe.
//
// A barrier first waits for the earlier asynchronous calls, as gloo's does, and for the GPU's work
// so far, as NCCL's does. Like NCCL's, it leaves the GPUs connected, after which some of the ranks
// may batch sends and receives without the others.
class Barriers : public std::enable_shared_from_this<Barriers> {
 public:
  struct Parts {
    DomainPtr domain;
    std::shared_ptr<HostLane> lane;
    std::shared_ptr<HostLane> collectives;
    std::shared_ptr<GpuLanes> gpu_lanes;
    std::weak_ptr<Progress> progress;  // The lanes keep it.
    std::shared_ptr<Route> route;
  };
  struct Passage {
    WorkPtr work;
    bool connected;
  };

  explicit Barriers(Parts parts) : parts_(std::move(parts)) {}

  // `device` is the GPU that the caller has named.
  WorkPtr Start(std::optional<c10::Device> device, milliseconds timeout);
  Passage Pass(std::optional<c10::Device> device, milliseconds timeout);
  HostLane& lane() const { return *parts_.lane; }

 private:
  Progress::Gpu GpuFor(std::optional<c10::Device> named) const;
  Backlog WorkSoFar(Progress::Gpu gpu) const;
  // On the lane. Returns whether the ranks are to connect their GPUs.
  bool Meet(const Group& group, uint64_t number, Progress::Gpu gpu) const;
  bool Connect(Progress::Gpu gpu);
  void CheckAgreement() const;

  const Parts parts_;
  std::atomic<bool> cannot_connect_{false};
};

}  // namespace symm::shim

#pragma once

#include <map>

#include "client/python/shim/host_lane.h"
#include "client/python/shim/mailbox.h"
#include "client/python/shim/route.h"
#include "client/python/shim/team.h"

namespace symm::shim {

struct Settings {
  milliseconds timeout;
  uint32_t max_blocks;
  bool deterministic;
  bool trap_on_failure;
};

// One call of a process group.
struct Call {
  c10d::OpType type;
  c10::Device device;
  Tensors outputs;
  Tensors inputs;
  bool async;
  milliseconds timeout;  // On the CPU, if it is positive.
  // Runs with the call's stream as the current one, and below autograd.
  std::function<void(const Group&, symm_stream_t)> launch;
};

// The groups behind one process group: one on the host, joined at once, and those on its GPU,
// joined on first use. Thread-safe.
class Communicator final : public Participant {
 public:
  static constexpr int kEveryRank = -1;

  static std::shared_ptr<Communicator> Open(Team team, const Settings& settings);
  Communicator(Team team, const Settings& settings);

  // Null for a call on a GPU that is not asynchronous. With a `peer`, it runs in a group of two, in
  // which the lower rank is rank 0.
  WorkPtr Run(Call call, int peer = kEveryRank);
  // Waits for the GPU's work so far too, as NCCL's barrier does.
  WorkPtr Barrier(std::optional<c10::Device> device, bool async, milliseconds timeout,
                  const std::shared_ptr<Route>& route);
  Mailbox& mailbox();

  void Connect(c10::Device device) { LaneTo(device, kEveryRank); }
  milliseconds timeout() const { return timeout_; }
  void SetTimeout(milliseconds timeout);
  // Raises the first failure of any of its groups.
  void Check();
  void Abort() override;
  void Close(milliseconds grace) override;

 private:
  struct GpuLane {
    std::shared_ptr<const Group> group;
    c10::Stream side;
  };

  GpuLane LaneTo(c10::Device device, int peer);
  std::vector<GpuLane> Lanes();

  const Team team_;
  const Settings settings_;
  std::atomic<milliseconds> timeout_;
  const std::shared_ptr<const Group> host_;
  const std::shared_ptr<HostLane> host_lane_ = std::make_shared<HostLane>();
  const std::shared_ptr<Mailbox> mailbox_;
  std::atomic<bool> closed_{false};
  std::mutex joining_;
  std::mutex mutex_;  // Guards the lanes.
  std::map<int, GpuLane> lanes_;
};

}  // namespace symm::shim

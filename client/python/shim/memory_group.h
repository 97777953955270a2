#pragma once

#include <mutex>
#include <optional>

#include "client/python/shim/team.h"
#include "client/python/shim/workspace.h"

namespace symm::shim {

// The group in which one of torch's shares symmetric memory on one device, and runs torch.ops.symm.
// It is apart from the process group, which may have any backend, and may end first. Thread-safe.
class MemoryGroup final : public Participant {
 public:
  // Joins on first use, and again when the name has gone to another process group.
  static std::shared_ptr<MemoryGroup> Of(const std::string& name, c10::Device device);
  // Those that the process group of that name has joined so far.
  static std::vector<std::shared_ptr<MemoryGroup>> Joined(const std::string& name);

  MemoryGroup(std::string name, c10::Device device, c10::intrusive_ptr<c10d::Store> store, int rank,
              int size, const std::string& purpose);

  const Group& get() const { return *group_; }
  const std::shared_ptr<const Group>& shared() const { return group_; }
  const std::string& name() const { return name_; }
  c10::Device device() const { return device_; }
  int rank() const { return team_.rank(); }
  int size() const { return team_.size(); }
  // Each rank's in the default process group.
  std::vector<int> GlobalRanks() const;
  // For calls that overlap with compute.
  c10::Stream side_stream();
  // For the fused products.
  std::shared_ptr<const Gemm> ReserveWorkspace(uint64_t bytes) {
    return Translated([&] { return workspace_.Reserve(*group_, device_, bytes); });
  }
  // For a tensor that peers must reach, and that is not symmetric.
  std::shared_ptr<const Window> ReserveStandIn(uint64_t bytes) {
    return stand_in_.Reserve(*group_, device_, bytes);
  }

  void Abort() override { symm_group_abort(group_->get()); }
  void Close(milliseconds grace) override { Leave(*group_, grace); }

 private:
  const std::string name_;
  const c10::Device device_;
  const c10::intrusive_ptr<c10d::Store> store_;
  const Team team_;
  std::shared_ptr<const Group> group_;
  Workspace<Gemm> workspace_;
  Workspace<Window> stand_in_;
  std::once_flag has_side_stream_;
  std::optional<c10::Stream> side_stream_;
};

bool MulticastDisabled();

}  // namespace symm::shim

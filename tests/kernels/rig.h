// A group's kernels with no daemon: the ranks are streams of this process, over one mapping.
#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "client/src/device/device.h"
#include "kernels/planning/plans.h"
#include "kernels/protocol/scratch.h"
#include "tests/support/cases.h"
#include "tests/support/matchers.h"

namespace symm::test {

class Rig {
 public:
  // One host rig at a time may have an emulated switch.
  enum class With : uint8_t {
    kNothing,
    kMulticast,
    kSharing,
    kNoAtomics,
    kLinks,
    kPcie,
    kHostMemory
  };

  // Takes cases of up to `max_bytes`.
  Rig(int device, int ranks, size_t max_bytes, uint32_t max_blocks = 3, With with = With::kNothing);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  int size() const { return static_cast<int>(ranks_.size()); }
  bool remote_atomics() const { return shape_.remote_atomics; }
  uint32_t max_blocks() const { return shape_.max_blocks; }
  abi::StatusPage& page(int rank) const;
  uint64_t scratch(int rank) const { return scratch_[rank]; }
  // The rank that owns an address, or -1.
  int OwnerOf(const void* address) const;
  // The loads and stores that the switch has served.
  std::atomic<uint64_t>& multicast_accesses() const { return multicast_accesses_; }

  // Valid until that rank's next one.
  kernels::Request Request(int rank, const Case& call) const;
  const kernels::Planner& planner(int rank) const { return ranks_[rank].planner; }
  kernels::Launch Plan(int rank, const Case& call) const {
    return kernels::PlanCollective(planner(rank), Request(rank, call));
  }
  // For any algorithm.
  std::vector<kernels::Step> Steps(int rank, const Case& call) const;

  void Load(const Case& call) const;
  void Load(int rank, const Case& call) const;
  // One that uses multicast must be the rank's last before Synchronize.
  void Launch(int rank, const kernels::Launch& launch) const;
  void Synchronize() const;
  bool Idle(int rank) const { return ranks_[rank].queue->Idle(); }
  // Empty if every rank has the right result and no failure.
  std::string Verify(const Case& call) const;
  std::string Verify(int rank, const Case& call) const;
  std::string Run(const Case& call) const;

  // Whether that rank's peers have mapped its ordinary memory. At first they have.
  void SetShared(int rank, bool shared) const;
  // As if each block had made that many calls, and passed as many barriers.
  void SetCounters(uint64_t count) const;
  void Write(uint64_t address, std::span<const std::byte> bytes) const {
    Must(device_.memory->Write(address, bytes));
  }
  Bytes Read(uint64_t address, size_t bytes) const;

 private:
  // The memory of all ranks is one segment.
  struct WholeSegment final : kernels::Exporter {
    kernels::Export Find(const std::byte* address, uint64_t /*bytes*/) override {
      return {kSlot, kId, reinterpret_cast<uint64_t>(address) - start};
    }

    static constexpr uint32_t kSlot = 5;
    static constexpr uint64_t kId = 77;
    uint64_t start = 0;
  };

  struct Rank {
    std::shared_ptr<SharedMapping> page;
    std::shared_ptr<client::Queue> queue;
    client::StreamHandle stream;
    kernels::Planner planner;
    mutable std::vector<kernels::Part> sends = {};
    mutable std::vector<kernels::Part> receives = {};
  };

  // Of the same place as `address` on rank 0, or 0.
  uint64_t Multicast(uint64_t address) const;

  client::Device& device_;
  kernels::GroupShape shape_;
  bool multicast_;
  mutable WholeSegment segment_;
  uint64_t tables_ = 0;  // Of the scratches, the inputs and the outputs.
  uint64_t stride_ = 0;
  std::shared_ptr<client::Mapping> memory_;
  std::vector<uint64_t> scratch_;
  std::vector<uint64_t> inputs_;
  std::vector<uint64_t> outputs_;
  std::vector<Rank> ranks_;
  mutable std::atomic<uint64_t> multicast_accesses_{0};
  mutable std::vector<std::jthread> on_switch_;  // The host's queues have no switch.
};

}  // namespace symm::test

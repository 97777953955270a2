#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <memory>
#include <vector>

#include "client/src/device/gpu.h"
#include "platform/mutex.h"

namespace symm::client {

using KernelTable = std::vector<CUfunction>;

// A fence behind the work on `stream` so far, and behind `also` unless that is null.
absl::StatusOr<std::shared_ptr<Fence>> RecordFence(const Gpu& gpu, CUstream stream, CUevent also);

class EventFence;

// Keeps eager launches in order with an event, and captured ones with graph edges.
class GpuQueue final : public Queue {
 public:
  // `kernels` must outlive it.
  static absl::StatusOr<std::shared_ptr<Queue>> Open(const Gpu& gpu, const KernelTable& kernels,
                                                     std::shared_ptr<SharedMapping> status);

  GpuQueue(const GpuQueue&) = delete;
  GpuQueue& operator=(const GpuQueue&) = delete;
  ~GpuQueue() override;

  abi::StatusPage* status() const override { return status_on_device_; }
  absl::Status Launch(const kernels::Launch& launch, StreamHandle handle) override;
  absl::Status Run(std::span<const kernels::Step> steps, Order order, StreamHandle handle) override;
  absl::Status Follow(StreamHandle follower, StreamHandle leader) override;
  absl::StatusOr<std::shared_ptr<Fence>> Mark(StreamHandle stream) override;
  void LeaveReplaysUnordered() override { orders_replays_ = false; }
  bool Idle() override;
  bool MayHaveQueued() override;
  absl::Status WriteWhenIdle(const kernels::WriteValue& write) override;
  void Close() override;

  // It starts nothing while the result owns the lock, which a launch may have for long.
  std::unique_lock<std::mutex> TryPause() { return {mutex_, std::try_to_lock}; }
  bool IdleWhilePaused() const SYMM_UNCHECKED_LOCKING;

 private:
  struct Capture {
    CUgraphNode last = nullptr;
    CUgraphNode record = nullptr;  // Of last_launch_, behind `last`, if replays are ordered.
  };

  GpuQueue(const Gpu& gpu, const KernelTable& kernels) : gpu_(gpu), kernels_(kernels) {}

  using Work = absl::FunctionRef<absl::Status(CUstream)>;
  using StreamId = unsigned long long;  // NOLINT(google-runtime-int): the driver's type.

  absl::Status Start(const kernels::Launch& launch, CUstream stream) const;
  absl::Status Start(const kernels::Step& step, CUstream stream) const;
  absl::Status Issue(Work work, Order order, CUstream stream);
  absl::Status IssueEagerly(Work work, CUstream stream) SYMM_REQUIRES(mutex_);
  absl::Status IssueInCapture(Work work, CUstream stream) SYMM_REQUIRES(mutex_);
  absl::StatusOr<Capture*> FindCapture(cuuint64_t id) SYMM_REQUIRES(mutex_);
  absl::Status MoveRecord(CUgraph graph, Capture& capture, CUgraphNode earlier) const;
  absl::Status IssueUnordered(Work work, CUstream stream) SYMM_REQUIRES(mutex_);

  const Gpu gpu_;
  const KernelTable& kernels_;
  std::shared_ptr<SharedMapping> status_;  // Set once registered with the driver.
  abi::StatusPage* status_on_device_ = nullptr;

  std::atomic<bool> orders_replays_{true};

  Mutex mutex_;  // Also held over each use of the two events.
  bool closed_ SYMM_GUARDED_BY(mutex_) = false;
  bool replays_may_intervene_ SYMM_GUARDED_BY(mutex_) = false;
  // Recorded after every eager launch: its stream may be gone by the time another is used.
  CUevent last_launch_ = nullptr;
  CUevent relay_ = nullptr;  // A wait takes an event as it stands, so one serves every Follow.
  StreamId last_stream_id_ SYMM_GUARDED_BY(mutex_) = ~0ULL;
  // Behind each stream's latest work outside the group's order.
  std::map<StreamId, std::shared_ptr<EventFence>> unordered_ SYMM_GUARDED_BY(mutex_);
  size_t prune_at_ SYMM_GUARDED_BY(mutex_) = 16;
  // By ID, which goes up. The driver does not say when a capture ends, so the newest are kept.
  std::map<cuuint64_t, Capture> captures_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::client

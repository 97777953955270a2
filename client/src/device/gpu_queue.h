#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "client/src/device/gpu.h"

namespace symm::client {

using KernelTable = std::array<CUfunction, kernels::kKernelCount>;

// A fence behind the work on `stream` so far, and behind `also` unless that is null.
absl::StatusOr<std::shared_ptr<Fence>> RecordFence(const Gpu& gpu, CUstream stream, CUevent also);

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
  absl::StatusOr<std::shared_ptr<Fence>> Mark(StreamHandle stream) override;
  void Close() override;

 private:
  struct Capture {
    cuuint64_t id = 0;
    CUgraphNode last = nullptr;
  };

  GpuQueue(const Gpu& gpu, const KernelTable& kernels) : gpu_(gpu), kernels_(kernels) {}

  absl::Status Start(const kernels::Launch& launch, CUstream stream) const;
  absl::Status LaunchEagerly(const kernels::Launch& launch, CUstream stream);
  absl::Status LaunchInCapture(const kernels::Launch& launch, CUstream stream);

  const Gpu gpu_;
  const KernelTable& kernels_;
  std::shared_ptr<SharedMapping> status_;  // Set once registered with the driver.
  abi::StatusPage* status_on_device_ = nullptr;

  std::mutex mutex_;  // Guards the rest.
  bool closed_ = false;
  // Recorded after every eager launch: its stream may be gone by the time another is used.
  CUevent last_launch_ = nullptr;
  unsigned long long last_stream_id_ = ~0ULL;  // NOLINT(google-runtime-int): the driver's type.
  std::array<Capture, 8> captures_{};          // The most recently used first.
};

}  // namespace symm::client

#pragma once

#include <memory>
#include <optional>

#include "daemon/core/hooks.h"
#include "platform/gpu/cuda_driver.h"

namespace symm::daemon {

// Owns the driver's side of a multicast object. Making and destroying one may block.
class DriverObject {
 public:
  // Loads the driver, the first time.
  static absl::StatusOr<std::unique_ptr<DriverObject>> Create(const MulticastOrder& order);

  DriverObject(const DriverObject&) = delete;
  DriverObject& operator=(const DriverObject&) = delete;
  ~DriverObject();

  const MulticastObject& shared() const { return shared_; }

 private:
  explicit DriverObject(const CudaDriver& cuda) : cuda_(cuda) {}

  absl::Status CreateAndExport(const MulticastOrder& order);
  absl::Status EnterContext(const MulticastOrder& order);

  const CudaDriver& cuda_;
  std::optional<CUdevice> device_;  // Whose primary context is retained, if one is.
  CUcontext context_ = nullptr;
  std::optional<CUmemGenericAllocationHandle> handle_;
  MulticastObject shared_;
};

}  // namespace symm::daemon

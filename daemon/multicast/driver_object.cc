#include "daemon/multicast/driver_object.h"

#include "platform/gpu/shareable_handle.h"

namespace symm::daemon {
namespace {

class DriverObject : public MulticastObject {
 public:
  explicit DriverObject(const CudaDriver& cuda) : cuda_(cuda) {}
  ~DriverObject() {
    descriptor.Reset();
    if (handle_.has_value()) {
      const ScopedContext scope(cuda_, context_);
      cuda_.cuMemRelease(*handle_);
    }
    if (device_.has_value()) cuda_.cuDevicePrimaryCtxRelease(*device_);
  }

  absl::Status CreateAndExport(const MulticastOrder& order) {
    const bool fabric = order.kind == v1::HANDLE_KIND_FABRIC;
    const auto properties = MulticastProperties(order.gpus.size(), order.bytes, fabric);

    // A context costs GPU memory, and NVIDIA does not say whether this call needs one.
    std::optional<ScopedContext> scope;
    CUmemGenericAllocationHandle handle = 0;
    CUresult result = cuda_.cuMulticastCreate(&handle, &properties);
    if (result == CUDA_ERROR_INVALID_CONTEXT) {
      SYMM_RETURN_IF_ERROR(EnterContext(order));
      scope.emplace(cuda_, context_);
      result = cuda_.cuMulticastCreate(&handle, &properties);
    }
    SYMM_RETURN_IF_ERROR(cuda_.Check(result, "cuMulticastCreate"));
    handle_ = handle;
    SYMM_ASSIGN_OR_RETURN(ShareableHandle exported, ExportHandle(cuda_, handle, fabric));
    descriptor = std::move(exported.descriptor);
    fabric_handle = std::move(exported.value);
    return absl::OkStatus();
  }

 private:
  absl::Status EnterContext(const MulticastOrder& order) {
    for (const std::string& uuid : order.gpus) {
      const std::optional<CUdevice> device = cuda_.FindDevice(uuid);
      if (!device.has_value()) continue;
      SYMM_RETURN_IF_ERROR(SYMM_CU(cuda_, cuDevicePrimaryCtxRetain, &context_, *device));
      device_ = device;
      return absl::OkStatus();
    }
    return absl::UnavailableError("it needs a context, and can see none of the group's GPUs");
  }

  const CudaDriver& cuda_;
  std::optional<CUdevice> device_;  // Whose primary context is retained, if one is.
  CUcontext context_ = nullptr;
  std::optional<CUmemGenericAllocationHandle> handle_;
};

}  // namespace

MulticastResult CreateDriverObject(const MulticastOrder& order) {
  SYMM_ASSIGN_OR_RETURN(const CudaDriver* cuda, CudaDriver::Load());
  auto object = std::make_shared<DriverObject>(*cuda);
  SYMM_RETURN_IF_ERROR(object->CreateAndExport(order));
  return object;
}

}  // namespace symm::daemon

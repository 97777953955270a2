#include <fcntl.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "client/src/device/gpu.h"

namespace symm::client {
namespace {

class VmmMapping final : public Mapping {
 public:
  // Takes over `handle`. The caller has made the context current.
  static absl::StatusOr<std::shared_ptr<Mapping>> Map(const Gpu& gpu,
                                                      CUmemGenericAllocationHandle handle,
                                                      uint64_t bytes) {
    std::shared_ptr<VmmMapping> mapping(new VmmMapping(gpu, handle, bytes));
    SYMM_RETURN_IF_ERROR(
        SYMM_CU(gpu.cuda, cuMemAddressReserve, &mapping->address_, bytes, 0, 0, 0));
    SYMM_RETURN_IF_ERROR(SYMM_CU(gpu.cuda, cuMemMap, mapping->address_, bytes, 0, handle, 0));
    mapping->mapped_ = true;
    SYMM_RETURN_IF_ERROR(mapping->Grant(gpu.device));
    return mapping;
  }

  ~VmmMapping() override {
    const ScopedSetUp scope(gpu_.cuda, gpu_.context);
    if (mapped_) gpu_.cuda.cuMemUnmap(address_, bytes_);
    if (address_ != 0) gpu_.cuda.cuMemAddressFree(address_, bytes_);
    gpu_.cuda.cuMemRelease(handle_);
  }

  uint64_t address() const override { return address_; }
  uint64_t bytes() const override { return bytes_; }

  absl::StatusOr<UniqueFd> Export() const override {
    const ScopedSetUp scope(gpu_.cuda, gpu_.context);
    int fd = -1;
    SYMM_RETURN_IF_ERROR(SYMM_CU(gpu_.cuda, cuMemExportToShareableHandle, &fd, handle_,
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return UniqueFd(fd);
  }

  absl::Status Grant(CUdevice device) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::count(granted_, device) != 0) return absl::OkStatus();
    CUmemAccessDesc access{};
    access.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    SYMM_RETURN_IF_ERROR(SYMM_CU(gpu_.cuda, cuMemSetAccess, address_, bytes_, &access, 1));
    granted_.push_back(device);
    return absl::OkStatus();
  }

 private:
  VmmMapping(const Gpu& gpu, CUmemGenericAllocationHandle handle, uint64_t bytes)
      : gpu_(gpu), handle_(handle), bytes_(bytes) {}

  const Gpu gpu_;
  const CUmemGenericAllocationHandle handle_;
  const uint64_t bytes_;
  CUdeviceptr address_ = 0;
  bool mapped_ = false;
  std::mutex mutex_;
  std::vector<CUdevice> granted_;  // Guarded by mutex_.
};

// Lives until the process ends, like its device.
class VmmMemory final : public Memory {
 public:
  explicit VmmMemory(const Gpu& gpu) : gpu_(gpu), cuda_(gpu.cuda) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu.device};
  }

  absl::Status Initialise() {
    const ScopedSetUp scope(cuda_, gpu_.context);
    SYMM_RETURN_IF_ERROR(SYMM_CU(cuda_, cuMemGetAllocationGranularity, &granularity_, &properties_,
                                 CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    return SYMM_CU(cuda_, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  }

  MemoryKind kind() const override { return MemoryKind::kCudaVmm; }

  absl::StatusOr<std::shared_ptr<Mapping>> Create(uint64_t bytes) override {
    const ScopedSetUp scope(cuda_, gpu_.context);
    const uint64_t rounded = (bytes + granularity_ - 1) / granularity_ * granularity_;
    CUmemGenericAllocationHandle handle = 0;
    SYMM_RETURN_IF_ERROR(SYMM_CU(cuda_, cuMemCreate, &handle, rounded, &properties_, 0));
    return VmmMapping::Map(gpu_, handle, rounded);
  }

  absl::StatusOr<std::shared_ptr<Mapping>> Import(int fd, uint64_t bytes) override {
    const ScopedSetUp scope(cuda_, gpu_.context);
    CUmemGenericAllocationHandle handle = 0;
    SYMM_RETURN_IF_ERROR(SYMM_CU(cuda_, cuMemImportFromShareableHandle, &handle,
                                 reinterpret_cast<void*>(static_cast<uintptr_t>(fd)),
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    return VmmMapping::Map(gpu_, handle, bytes);
  }

  absl::Status Grant(Mapping& mapping) override {
    const ScopedSetUp scope(cuda_, gpu_.context);
    return static_cast<VmmMapping&>(mapping).Grant(gpu_.device);
  }

  absl::Status Zero(uint64_t address, uint64_t bytes) override {
    const ScopedSetUp scope(cuda_, gpu_.context);
    SYMM_RETURN_IF_ERROR(SYMM_CU(cuda_, cuMemsetD8Async, address, 0, bytes, stream_));
    return SYMM_CU(cuda_, cuStreamSynchronize, stream_);
  }

  absl::Status Write(uint64_t address, std::span<const std::byte> data) override {
    const ScopedSetUp scope(cuda_, gpu_.context);
    SYMM_RETURN_IF_ERROR(SYMM_CU(cuda_, cuMemcpyAsync, address,
                                 reinterpret_cast<CUdeviceptr>(data.data()), data.size(), stream_));
    return SYMM_CU(cuda_, cuStreamSynchronize, stream_);
  }

 private:
  const Gpu gpu_;
  const CudaDriver& cuda_;
  CUmemAllocationProp properties_{};
  size_t granularity_ = 0;
  CUstream stream_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Memory>> NewGpuMemory(const Gpu& gpu) {
  auto memory = std::make_unique<VmmMemory>(gpu);
  SYMM_RETURN_IF_ERROR(memory->Initialise());
  return memory;
}

}  // namespace symm::client

// GPU memory that an application got from CUDA itself, to register with symm.
#pragma once

#include <cstdint>

#include "platform/gpu/cuda_driver.h"
#include "tests/support/matchers.h"

namespace symm::test {

// Makes that GPU's primary context current on this thread.
inline const CudaDriver& CudaOn(int device) {
  const CudaDriver& cuda = *Must(CudaDriver::Load());
  CUcontext context = nullptr;
  Must(SYMM_CU(cuda, cuDevicePrimaryCtxRetain, &context, device));
  Must(SYMM_CU(cuda, cuCtxSetCurrent, context));
  return cuda;
}

// From cudaMalloc.
class MallocMemory {
 public:
  MallocMemory(int device, uint64_t bytes) : device_(device) {
    Must(SYMM_CU(CudaOn(device), cuMemAlloc, &address_, bytes));
  }
  MallocMemory(const MallocMemory&) = delete;
  MallocMemory& operator=(const MallocMemory&) = delete;
  ~MallocMemory() { Free().IgnoreError(); }

  char* data() const { return reinterpret_cast<char*>(address_); }
  // The simulated driver refuses while a peer has it open.
  absl::Status Free() {
    if (address_ == 0) return absl::OkStatus();
    return SYMM_CU(CudaOn(device_), cuMemFree, std::exchange(address_, 0));
  }

 private:
  int device_;
  CUdeviceptr address_ = 0;
};

// Two physical allocations, mapped one after the other. Their handles are released at once, as is
// usual.
class VmmMemory {
 public:
  static constexpr uint64_t kPieceBytes = 4 << 20;

  explicit VmmMemory(int device,
                     CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
      : cuda_(CudaOn(device)) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = type;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    Must(SYMM_CU(cuda_, cuMemAddressReserve, &address_, 2 * kPieceBytes, 0, 0, 0));
    for (const CUdeviceptr piece : {address_, address_ + kPieceBytes}) {
      CUmemGenericAllocationHandle handle = 0;
      Must(SYMM_CU(cuda_, cuMemCreate, &handle, kPieceBytes, &properties, 0));
      Must(SYMM_CU(cuda_, cuMemMap, piece, kPieceBytes, 0, handle, 0));
      Must(SYMM_CU(cuda_, cuMemRelease, handle));
      Must(SYMM_CU(cuda_, cuMemSetAccess, piece, kPieceBytes, &access, 1));
    }
  }
  VmmMemory(const VmmMemory&) = delete;
  VmmMemory& operator=(const VmmMemory&) = delete;
  ~VmmMemory() {
    for (const CUdeviceptr piece : {address_, address_ + kPieceBytes}) {
      cuda_.cuMemUnmap(piece, kPieceBytes);
    }
    cuda_.cuMemAddressFree(address_, 2 * kPieceBytes);
  }

  char* data() const { return reinterpret_cast<char*>(address_); }

 private:
  const CudaDriver& cuda_;
  CUdeviceptr address_ = 0;
};

}  // namespace symm::test

// The CUDA driver, loaded at run time so that every binary also runs without one.
#pragma once

#include <cuda.h>

#include <optional>
#include <string>

#include "platform/status.h"

// cuda.h maps some of these names to versioned symbols; the table follows it.
// clang-format off
#define SYMM_CUDA_FUNCTIONS(X)                                                                    \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                           \
  X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetAttribute) X(cuDeviceGetName)                   \
  X(cuDeviceGetUuid) X(cuDeviceCanAccessPeer) X(cuDeviceGetP2PAttribute) X(cuCtxEnablePeerAccess) \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxGetState)          \
  X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxPushCurrent) X(cuCtxPopCurrent)                    \
  X(cuDevicePrimaryCtxReset)                                                                      \
  X(cuModuleLoadData) X(cuModuleGetFunction) X(cuFuncLoad) X(cuLaunchKernelEx)                    \
  X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease)                                 \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle)                               \
  X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess)          \
  X(cuMemRetainAllocationHandle) X(cuMemGetAllocationPropertiesFromHandle)                        \
  X(cuMulticastGetGranularity) X(cuMulticastCreate) X(cuMulticastAddDevice)                       \
  X(cuMulticastBindMem) X(cuMulticastUnbind)                                                      \
  X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) X(cuMemGetAddressRange)       \
  X(cuMemAllocManaged) X(cuMemAllocAsync) X(cuMemFreeAsync)                                       \
  X(cuMemAlloc) X(cuMemFree) X(cuMemGetInfo) X(cuPointerGetAttributes)                            \
  X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemHostGetDevicePointer)                        \
  X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuStreamWriteValue32)                                     \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent)                \
  X(cuStreamGetId) X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuStreamGetCaptureInfo)        \
  X(cuStreamUpdateCaptureDependencies) X(cuThreadExchangeStreamCaptureMode)                       \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize)       \
  X(cuEventElapsedTime) X(cuStreamIsCapturing) X(cuCtxGetDevice) X(cuCtxGetId)                    \
  X(cuGraphAddEventRecordNode) X(cuGraphAddDependencies) X(cuGraphRemoveDependencies)             \
  X(cuUserObjectCreate) X(cuUserObjectRelease) X(cuGraphRetainUserObject)                         \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)
// clang-format on

// Calls the driver, giving an absl::Status that names the function.
#define SYMM_CU(driver, function, ...) (driver).Check((driver).function(__VA_ARGS__), #function)

namespace symm {

struct CudaDriver {
  // Loads and initialises the driver once. kUnavailable, with the reason, if there is none or it
  // finds no GPU. The table lives until the process ends.
  static absl::StatusOr<const CudaDriver*> Load();

  absl::Status Check(CUresult result, const char* function) const {
    return result == CUDA_SUCCESS ? absl::OkStatus() : Describe(result, function);
  }
  absl::Status Describe(CUresult result, const char* function) const;

  // Such as "GPU-8e1f...", as nvidia-smi prints it.
  absl::StatusOr<std::string> UuidOf(CUdevice device) const;
  // Empty if this process cannot see that GPU.
  std::optional<CUdevice> FindDevice(const std::string& uuid) const;

  // NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define SYMM_DECLARE(name) decltype(&::name) name = nullptr;
  SYMM_CUDA_FUNCTIONS(SYMM_DECLARE)
#undef SYMM_DECLARE
};

// One life of a device's primary context. cudaDeviceReset ends it, and with it the context's
// streams, events and modules, whose handles then crash the driver. The next life has the same
// CUcontext, and another ID.
struct PrimaryContext {
  // It is never released.
  static absl::StatusOr<PrimaryContext> Retain(const CudaDriver& cuda, CUdevice device);

  bool WasReset() const;

  const CudaDriver& cuda;
  CUdevice device = 0;
  CUcontext context = nullptr;
  unsigned long long id = 0;  // NOLINT(google-runtime-int): the driver's type.
};

// Makes a context current for a scope. A failure shows in the driver call that follows.
class ScopedContext {
 public:
  ScopedContext(const CudaDriver& driver, CUcontext context) : driver_(driver) {
    CUcontext current = nullptr;
    driver.cuCtxGetCurrent(&current);
    pushed_ = current != context && driver.cuCtxPushCurrent(context) == CUDA_SUCCESS;
  }
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  ~ScopedContext() {
    if (CUcontext popped = nullptr; pushed_) driver_.cuCtxPopCurrent(&popped);
  }

 private:
  const CudaDriver& driver_;
  bool pushed_;
};

// As ScopedContext, and the scope's calls do not invalidate a graph capture under way elsewhere
// in the process. For set-up and clean-up, which may run on the library's own threads.
class ScopedSetUp {
 public:
  ScopedSetUp(const CudaDriver& driver, CUcontext context)
      : driver_(driver), context_(driver, context) {
    driver_.cuThreadExchangeStreamCaptureMode(&mode_);
  }
  ScopedSetUp(const ScopedSetUp&) = delete;
  ScopedSetUp& operator=(const ScopedSetUp&) = delete;
  ~ScopedSetUp() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const CudaDriver& driver_;
  ScopedContext context_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace symm

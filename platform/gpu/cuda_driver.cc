#include "platform/gpu/cuda_driver.h"

#include <absl/strings/escaping.h>
#include <dlfcn.h>

#include <memory>

#include "platform/environment.h"
#include "platform/text.h"

#define SYMM_STRINGIFY(name) #name

namespace symm {
namespace {

constexpr int kOldestDriver = 13000;

absl::StatusCode CodeOf(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
      return absl::StatusCode::kDataLoss;
    default:
      return absl::StatusCode::kInternal;
  }
}

absl::StatusOr<const CudaDriver*> LoadOnce() {
  const std::string path = env::Get(env::kCudaDriver).value_or("libcuda.so.1");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return absl::UnavailableError("no CUDA driver: " + Printable(dlerror()));

  auto driver = std::make_unique<CudaDriver>();
  const char* missing = nullptr;
  const auto resolve = [&]<typename Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (function == nullptr) missing = symbol;
  };
#define SYMM_RESOLVE(name) resolve(driver->name, SYMM_STRINGIFY(name));
  SYMM_CUDA_FUNCTIONS(SYMM_RESOLVE)
#undef SYMM_RESOLVE

  int version = 0;
  if (driver->cuDriverGetVersion != nullptr) driver->cuDriverGetVersion(&version);
  if (version < kOldestDriver) {
    return Error(absl::StatusCode::kUnavailable,
                 "the CUDA driver supports CUDA %d.%d; symm needs 13.0 (driver 580) or later",
                 version / 1000, version % 1000 / 10);
  }
  if (missing != nullptr) {
    return Error(absl::StatusCode::kUnavailable, "%s lacks %s", Quote(path), missing);
  }
  if (const absl::Status status = SYMM_CU(*driver, cuInit, 0); !status.ok()) {
    return Error(absl::StatusCode::kUnavailable, "no usable GPU: %s", status.message());
  }
  return driver.release();
}

}  // namespace

absl::StatusOr<const CudaDriver*> CudaDriver::Load() {
  static const auto* const result = new absl::StatusOr<const CudaDriver*>(LoadOnce());
  return *result;
}

absl::Status CudaDriver::Describe(CUresult result, const char* function) const {
  const char* name = nullptr;
  const char* text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  return Error(CodeOf(result), "%s: %s (%s)", function, text != nullptr ? text : "unknown error",
               name != nullptr ? name : std::to_string(result));
}

absl::StatusOr<std::string> CudaDriver::UuidOf(CUdevice device) const {
  CUuuid uuid{};
  SYMM_RETURN_IF_ERROR(SYMM_CU(*this, cuDeviceGetUuid, &uuid, device));
  std::string text = absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)});
  for (const size_t dash : {20, 16, 12, 8}) text.insert(dash, "-");
  return "GPU-" + text;
}

std::optional<CUdevice> CudaDriver::FindDevice(const std::string& uuid) const {
  int count = 0;
  cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    if (cuDeviceGet(&device, ordinal) != CUDA_SUCCESS) continue;
    if (UuidOf(device).value_or("") == uuid) return device;
  }
  return std::nullopt;
}

absl::StatusOr<PrimaryContext> PrimaryContext::Retain(const CudaDriver& cuda, CUdevice device) {
  PrimaryContext primary{cuda, device};
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuDevicePrimaryCtxRetain, &primary.context, device));
  SYMM_RETURN_IF_ERROR(SYMM_CU(cuda, cuCtxGetId, primary.context, &primary.id));
  return primary;
}

// A context that has faulted may refuse to answer, and still has its objects.
bool PrimaryContext::WasReset() const {
  unsigned flags = 0;
  int active = 1;
  cuda.cuDevicePrimaryCtxGetState(device, &flags, &active);
  if (active == 0) return true;
  auto now = id;
  const CUresult result = cuda.cuCtxGetId(context, &now);
  return result == CUDA_ERROR_CONTEXT_IS_DESTROYED || (result == CUDA_SUCCESS && now != id);
}

}  // namespace symm

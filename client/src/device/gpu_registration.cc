// Finding out what a caller's pointer is, and so how it can be shared.

#include <array>

#include "client/src/device/gpu_mapping.h"

namespace symm::client {
namespace {

// The driver writes 1 to 8 bytes of each, and nothing but zeros for a pointer it does not know.
struct PointerFacts {
  uint64_t memory_type = 0;
  uint64_t managed = 0;
  uint64_t pool = 0;
  uint64_t legacy_ipc = 0;
  uint64_t ordinal = 0;
};

absl::StatusOr<PointerFacts> Inspect(const Gpu& gpu, uint64_t address) {
  PointerFacts facts;
  std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                           CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                           CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                           CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, attributes.size()> results = {&facts.memory_type, &facts.managed, &facts.pool,
                                                  &facts.legacy_ipc, &facts.ordinal};
  SYMM_RETURN_IF_ERROR(SYMM_CU(gpu.cuda, cuPointerGetAttributes, attributes.size(),
                               attributes.data(), results.data(), address));
  return facts;
}

absl::Status Unshareable(const char* what) {
  return Error(absl::StatusCode::kUnimplemented,
               "it is %s; use memory from cudaMalloc, cuMemCreate or symm_buffer_allocate", what);
}

absl::StatusOr<std::shared_ptr<Mapping>> RegisterVmm(const Gpu& gpu, uint64_t base, uint64_t bytes,
                                                     HandleChoice handles) {
  bool fabric = handles == HandleChoice::kFabric;
  CUmemGenericAllocationHandle retained = 0;
  if (gpu.cuda.cuMemRetainAllocationHandle(&retained, reinterpret_cast<void*>(base)) !=
      CUDA_SUCCESS) {
    return Unshareable("device memory of a kind that the driver cannot share");
  }
  auto handle = std::make_unique<const VmmHandle>(gpu, retained);
  CUmemAllocationProp properties{};
  SYMM_RETURN_IF_ERROR(
      SYMM_CU(gpu.cuda, cuMemGetAllocationPropertiesFromHandle, &properties, retained));
  // With no descriptor to give, it can still cross nodes.
  fabric |= properties.requestedHandleTypes == HandleType(/*fabric=*/true) &&
            handles == HandleChoice::kEither;
  if ((properties.requestedHandleTypes & HandleType(fabric)) == 0) {
    return Error(absl::StatusCode::kUnimplemented,
                 "it cannot be exported: give cuMemCreate CU_MEM_HANDLE_TYPE_%s in "
                 "requestedHandleTypes",
                 fabric ? "FABRIC" : "POSIX_FILE_DESCRIPTOR");
  }
  return std::make_shared<VmmView>(std::move(handle), VmmKind(fabric), base, bytes);
}

}  // namespace

std::optional<MemoryBlock> FindMallocBlock(const Gpu& gpu, uint64_t address) {
  MemoryBlock block;
  uint64_t legacy_ipc = 0;
  int ordinal = -1;
  std::array attributes = {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                           CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                           CU_POINTER_ATTRIBUTE_BUFFER_ID};
  std::array<void*, attributes.size()> results = {&legacy_ipc, &ordinal, &block.base, &block.bytes,
                                                  &block.buffer_id};
  CUdevice owner = CU_DEVICE_INVALID;
  const bool found = gpu.cuda.cuPointerGetAttributes(attributes.size(), attributes.data(),
                                                     results.data(), address) == CUDA_SUCCESS &&
                     legacy_ipc != 0 && gpu.cuda.cuDeviceGet(&owner, ordinal) == CUDA_SUCCESS &&
                     owner == gpu.device && block.Contains(address);
  return found ? std::optional(block) : std::nullopt;
}

absl::StatusOr<std::shared_ptr<Mapping>> RegisterGpuMemory(const Gpu& gpu, uint64_t address,
                                                           uint64_t bytes, HandleChoice handles) {
  SYMM_ASSIGN_OR_RETURN(const PointerFacts facts, Inspect(gpu, address));
  if (facts.managed != 0) return Unshareable("managed memory, which CUDA cannot share");
  if (facts.pool != 0) return Unshareable("from a stream-ordered pool (cudaMallocAsync)");
  if (facts.memory_type == CU_MEMORYTYPE_HOST) return Unshareable("pinned host memory");
  if (facts.memory_type != CU_MEMORYTYPE_DEVICE) {
    return Invalid("it is not GPU memory: it is the host's, or has been freed");
  }
  CUdevice owner = 0;
  SYMM_RETURN_IF_ERROR(SYMM_CU(gpu.cuda, cuDeviceGet, &owner, static_cast<int>(facts.ordinal)));
  if (owner != gpu.device) return Invalid("it is on GPU %d: pass that device", facts.ordinal);

  CUdeviceptr base = 0;
  size_t whole = 0;
  SYMM_RETURN_IF_ERROR(SYMM_CU(gpu.cuda, cuMemGetAddressRange, &base, &whole, address));
  if (const uint64_t room = base + whole - address; bytes > room) {
    return Invalid(
        "its allocation ends after %d bytes; a range must lie within one cudaMalloc or one "
        "cuMemMap",
        room);
  }
  return facts.legacy_ipc != 0 ? OfferLegacyIpc(gpu, base, whole)
                               : RegisterVmm(gpu, base, whole, handles);
}

}  // namespace symm::client

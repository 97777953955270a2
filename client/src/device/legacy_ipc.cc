// Sharing cudaMalloc memory. The driver opens a handle once for each context, and never in the
// process that made it, so these rules are kept for the whole process and not for each client.

#include <condition_variable>
#include <cstring>
#include <map>
#include <tuple>

#include "client/src/device/gpu_mapping.h"
#include "platform/mutex.h"
#include "platform/process_wide.h"

namespace symm::client {
namespace {

class OwnAllocation;

struct IpcHandles {
  struct Opened {
    CUdeviceptr address = 0;
    int users = 0;  // 0 while it is being closed.
  };

  Mutex mutex;  // Held over opening, but not over closing, which waits for running kernels.
  std::condition_variable closed;
  std::map<std::string, std::weak_ptr<OwnAllocation>> own SYMM_GUARDED_BY(mutex);
  // By device, the context's ID, which a reset changes, and handle.
  std::map<std::tuple<CUdevice, uint64_t, std::string>, Opened> opened SYMM_GUARDED_BY(mutex);
  size_t prune_at SYMM_GUARDED_BY(mutex) = 64;
};

class OwnAllocation final : public GpuMapping {
 public:
  OwnAllocation(const Gpu& gpu, std::string handle, uint64_t base, uint64_t bytes)
      : GpuMapping(HandleKind::kLegacyIpc, base, bytes), owner_(gpu), handle_(std::move(handle)) {}

  absl::StatusOr<ShareableHandle> Export() const override {
    return ShareableHandle{.value = handle_};
  }

  absl::Status Grant(const Gpu& gpu) override {
    if (gpu.device == owner_.device) return absl::OkStatus();
    const CUresult result = gpu.cuda.cuCtxEnablePeerAccess(owner_.context, 0);
    if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return absl::OkStatus();
    return gpu.cuda.Check(result, "cuCtxEnablePeerAccess");
  }

 private:
  const Gpu owner_;
  const std::string handle_;
};

// One use of an entry in IpcHandles::opened. It was opened for the one GPU that uses it.
class PeerAllocation final : public GpuMapping {
 public:
  PeerAllocation(const Gpu& gpu, std::string handle, uint64_t address, uint64_t bytes)
      : GpuMapping(HandleKind::kLegacyIpc, address, bytes), gpu_(gpu), handle_(std::move(handle)) {}

  ~PeerAllocation() override {
    auto& handles = ProcessWide<IpcHandles>();
    MutexLock lock(handles.mutex);
    const auto entry = handles.opened.find({gpu_.device, gpu_.id, handle_});
    if (--entry->second.users > 0) return;
    lock.Unlock();
    if (!gpu_.WasReset()) {
      const ScopedSetUp scope(gpu_.cuda, gpu_.context);
      gpu_.cuda.cuIpcCloseMemHandle(address());
    }
    lock.Lock();
    handles.opened.erase(entry);
    handles.closed.notify_all();
  }

  absl::StatusOr<ShareableHandle> Export() const override {
    return absl::InternalError("a peer's memory cannot be passed on");
  }

 private:
  const Gpu gpu_;
  const std::string handle_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Mapping>> OfferLegacyIpc(const Gpu& gpu, uint64_t base,
                                                        uint64_t bytes) {
  CUipcMemHandle made{};
  SYMM_RETURN_IF_ERROR(SYMM_CU(gpu.cuda, cuIpcGetMemHandle, &made, base));
  const std::string handle(made.reserved, sizeof(made.reserved));

  auto& handles = ProcessWide<IpcHandles>();
  const MutexLock lock(handles.mutex);
  if (handles.own.size() >= handles.prune_at) {
    std::erase_if(handles.own, [](const auto& entry) { return entry.second.expired(); });
    handles.prune_at = (2 * handles.own.size()) + 64;
  }
  std::shared_ptr<OwnAllocation> own = handles.own[handle].lock();
  if (own == nullptr)
    handles.own[handle] = own = std::make_shared<OwnAllocation>(gpu, handle, base, bytes);
  return own;
}

absl::StatusOr<std::shared_ptr<Mapping>> OpenLegacyIpc(const Gpu& gpu, const std::string& handle,
                                                       uint64_t bytes) {
  CUipcMemHandle given{};
  if (handle.size() != sizeof(given)) return absl::InternalError("an IPC handle is damaged");
  std::memcpy(&given, handle.data(), sizeof(given));

  auto& handles = ProcessWide<IpcHandles>();
  MutexLock lock(handles.mutex);
  if (const auto found = handles.own.find(handle); found != handles.own.end()) {
    if (std::shared_ptr<OwnAllocation> own = found->second.lock()) return own;
  }
  auto entry = handles.opened.end();
  handles.closed.wait(lock, [&]() SYMM_REQUIRES(handles.mutex) {
    entry = handles.opened.find({gpu.device, gpu.id, handle});
    return entry == handles.opened.end() || entry->second.users > 0;
  });
  if (entry == handles.opened.end()) {
    CUdeviceptr address = 0;
    SYMM_RETURN_IF_ERROR(
        SYMM_CU(gpu.cuda, cuIpcOpenMemHandle, &address, given, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    entry =
        handles.opened.emplace(std::tuple(gpu.device, gpu.id, handle), IpcHandles::Opened{address})
            .first;
  }
  auto peer = std::make_shared<PeerAllocation>(gpu, handle, entry->second.address, bytes);
  ++entry->second.users;
  return peer;
}

}  // namespace symm::client

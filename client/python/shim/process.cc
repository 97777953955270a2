#include "client/python/shim/process.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "client/python/shim/callbacks.h"

namespace symm::shim {
namespace {

std::atomic<bool> forked{false};
std::atomic<bool> exited{false};
std::atomic<bool> gpu_stuck{false};
std::atomic<bool> cuda_in_use{false};

struct Roll {
  std::mutex mutex;
  std::vector<std::weak_ptr<Participant>> participants;
  std::set<int> gpus;
};

Roll& TheRoll() {
  static Roll* const roll = new Roll;
  return *roll;
}

// Graph replays and users' kernels may still need the groups.
std::future<void> AwaitGpus(std::set<int> gpus) {
  std::packaged_task<void()> task([gpus = std::move(gpus)] {
    for (const int gpu : gpus)
      c10::impl::VirtualGuardImpl(c10::kCUDA).synchronizeDevice(static_cast<c10::DeviceIndex>(gpu));
  });
  std::future<void> idle = task.get_future();
  std::thread(std::move(task)).detach();
  return idle;
}

}  // namespace

const Client& ProcessClient() {
  static const Client* const client = [] {
    auto connected = std::make_unique<Client>();
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    return connected.release();
  }();
  return *client;
}

bool Inert() { return forked || exited; }

void RefuseIfInert() {
  TORCH_CHECK(!forked,
              "symm: this process was forked from one that uses symm; make the call in the parent, "
              "or start the process with spawn");
  TORCH_CHECK(!exited, "symm: the interpreter is exiting, and its groups have been left");
}

void CloseAtExit(const std::shared_ptr<Participant>& participant) {
  const std::scoped_lock lock(TheRoll().mutex);
  std::erase_if(TheRoll().participants, [](const auto& each) { return each.expired(); });
  TheRoll().participants.push_back(participant);
}

void CloseAll() {
  if (Inert()) return;
  const WithoutGil released;
  std::vector<std::shared_ptr<Participant>> participants;
  std::unique_lock lock(TheRoll().mutex);
  for (const auto& each : TheRoll().participants) {
    if (auto participant = each.lock()) participants.push_back(std::move(participant));
  }
  const std::future<void> idle = AwaitGpus(TheRoll().gpus);
  lock.unlock();
  if (idle.wait_for(kGrace) == std::future_status::timeout) {
    for (const auto& participant : participants) participant->Abort();
    // No abort ends the waits in torch's own kernels.
    gpu_stuck = idle.wait_for(std::chrono::seconds(1)) == std::future_status::timeout;
  }
  for (const auto& participant : participants) participant->Close(kGrace);
  AwaitCallbacks(kGrace);
  exited = true;
}

std::shared_ptr<const Group> Own(Group group) {
  if (const int device = group.info().device; device != kHost) {
    const std::scoped_lock lock(TheRoll().mutex);
    TheRoll().gpus.insert(device);
  }
  return {new Group(std::move(group)), [](const Group* owned) {
            if (Inert()) return;
            const WithoutGil released;
            delete owned;
          }};
}

void Leave(const Group& group, milliseconds grace) {
  if (!gpu_stuck) group.LeaveWithin(grace);
}

void NoteCudaInUse() { cuda_in_use = true; }
bool CudaInUse() { return cuda_in_use; }

int OrdinalOf(c10::Device device) {
  TORCH_CHECK_VALUE(device.is_cpu() || device.is_cuda(),
                    "symm takes CPU and CUDA tensors: move this one from ", device);
  return device.is_cpu() ? kHost : device.index();
}

c10::Stream CurrentStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

symm_stream_t CurrentHandle(c10::Device device) {
  return device.is_cpu() ? nullptr : CurrentStream(device).native_handle();
}

// Through the driver, so that the shim builds without CUDA's headers.
bool IsCapturing(c10::Stream stream) {
  static const auto ask = reinterpret_cast<int (*)(void*, int*)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuStreamIsCapturing"));
  int status = 0;
  return ask != nullptr && ask(stream.native_handle(), &status) == 0 && status != 0;
}

bool EnvironmentFlag(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr && std::string_view(value) == "1";
}

void Rethrow(const Exception& error) {
  TORCH_CHECK_VALUE(error.result() != SYMM_ERROR_INVALID_ARGUMENT, "symm: ", error.what());
  TORCH_CHECK_WITH(OutOfMemoryError, error.result() != SYMM_ERROR_OUT_OF_MEMORY,
                   "symm: ", error.what());
  C10_THROW_ERROR(DistBackendError, c10::str("symm: ", error.what()));
}

}  // namespace symm::shim

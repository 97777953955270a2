#include "client/python/shim/process_group/network.h"

#include <ATen/ATen.h>
#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include <future>
#include <thread>

namespace symm::shim {
namespace {

// Python makes them, since NCCL's header needs CUDA's.
BackendPtr MakeBackend(const Network::Config& config, c10::Device device) {
  const py::gil_scoped_acquire acquired;
  const py::object make = py::module_::import("symm.torch._networks").attr("make");
  return make(device, config.store, config.rank, config.size, config.timeout, config.name)
      .cast<BackendPtr>();
}

}  // namespace

Network::Network(const Config& config) : config_(config), gloo_(MakeBackend(config, c10::kCPU)) {}

BackendPtr Network::For(c10::Device device) {
  RefuseIfInert();
  const bool cuda = OrdinalOf(device) != kHost;
  const WithoutGil released;
  const MutexLock lock(mutex_);
  TORCH_CHECK_WITH(DistBackendError, gloo_ != nullptr,
                   "symm: this process group has failed, or has been destroyed or aborted");
  if (cuda && nccl_ == nullptr) nccl_ = MakeBackend(config_, device);
  return cuda ? nccl_ : gloo_;
}

void Network::Connect(c10::Device device) {
  if (device.is_cpu() || connected_.exchange(true)) return;
  const WithoutGil released;
  std::vector<at::Tensor> one{at::zeros({1}, at::device(device))};
  For(device)->allreduce(one)->wait();
}

void Network::SetTimeout(milliseconds timeout) {
  const WithoutGil released;
  const MutexLock lock(mutex_);
  config_.timeout = timeout;
  if (gloo_ != nullptr) gloo_->setTimeout(timeout);
  if (nccl_ != nullptr) nccl_->setTimeout(timeout);
}

void Network::Close(bool orderly) {
  if (Inert()) return;
  const WithoutGil released;
  MutexLock lock(mutex_);
  BackendPtr gloo = std::exchange(gloo_, nullptr);
  const BackendPtr nccl = std::exchange(nccl_, nullptr);
  const milliseconds patience = orderly ? config_.timeout : milliseconds(100);
  lock.Unlock();
  if (nccl != nullptr) orderly ? nccl->shutdown() : nccl->abort();
  if (gloo == nullptr) return;
  // gloo has no abort, and destroying it waits for a call that is stuck.
  std::packaged_task<void()> drop([gloo = std::move(gloo)]() mutable { gloo.reset(); });
  const std::future<void> dropped = drop.get_future();
  std::thread(std::move(drop)).detach();
  dropped.wait_for(patience);
}

}  // namespace symm::shim

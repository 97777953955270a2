#include "client/python/shim/process_group/network.h"

#include <ATen/ATen.h>

#include <future>
#include <thread>

namespace symm::shim {
namespace {

Network::Maker& TheMaker() {
  static auto* const maker = new Network::Maker;
  return *maker;
}

}  // namespace

void Network::SetMaker(Maker maker) { TheMaker() = std::move(maker); }

std::shared_ptr<Network> Network::Open(const Config& config) {
  return {new Network(config), [](Network* network) {
            if (Inert()) return;
            network->Abort();
            delete network;
          }};
}

Network::Network(const Config& config) : config_(config), gloo_(TheMaker()(config, c10::kCPU)) {}

BackendPtr Network::For(c10::Device device) {
  RefuseIfInert();
  const bool cuda = OrdinalOf(device) != kHost;
  const WithoutGil released;
  const MutexLock lock(mutex_);
  TORCH_CHECK_WITH(DistBackendError, gloo_ != nullptr,
                   "symm: this process group has failed, or has been destroyed or aborted");
  if (cuda && nccl_ == nullptr) nccl_ = TheMaker()(config_, device);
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

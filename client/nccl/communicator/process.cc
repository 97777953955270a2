#include "client/nccl/communicator/process.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <symm/exit.hpp>

#include "platform/gpu/cuda_driver.h"
#include "platform/handle_table.h"

namespace symm::nccl {
namespace {

std::atomic<bool> has_connected{false};

HandleTable<Communicator>& Communicators() {
  static auto* const table = new HandleTable<Communicator>("communicator");
  return *table;
}

// Many programs destroy nothing. Their peers must not take a clean exit for a death, and a failed
// call must not go unmentioned, or keep its kernel running into the driver's own clean-up.
void EndCommunicators(int status, void* pid) {
  if (getpid() != reinterpret_cast<intptr_t>(pid)) return;
  auto communicators = Communicators().All();
  bool failed = false;
  for (const auto& communicator : communicators) {
    if (!communicator->HasFailed() || communicator->State() == kNcclSuccess) continue;
    absl::FPrintF(stderr, "%s\n", LastError());
    failed = true;
  }
  // The others' calls may wait for ranks that the failure has stopped, and leaving for those calls.
  if (failed) std::ranges::for_each(communicators, &Communicator::Interrupt);
  std::erase_if(communicators, [&](const auto& each) { return status != 0 && !each->HasFailed(); });
  std::vector<symm_group_t*> groups;
  groups.reserve(communicators.size());
  for (const auto& communicator : communicators) groups.push_back(communicator->group());
  // NCCL never changes the exit status.
  ReportAtExit(LeaveAtExit(groups), /*fails_exit=*/false);
  std::ranges::for_each(communicators, &Communicator::Leave);
}

}  // namespace

const Client& TheClient() {
  static const Client* const client = [] {
    const auto* connected = new Client;
    on_exit(EndCommunicators, reinterpret_cast<void*>(intptr_t{getpid()}));
    return connected;
  }();
  has_connected = true;
  return *client;
}

int CurrentDevice() {
  const absl::StatusOr<const CudaDriver*> cuda = CudaDriver::Load();
  if (!cuda.ok()) Throw(kNcclCudaError, "%s", cuda.status().message());
  CUdevice device = 0;
  return (*cuda)->cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : 0;
}

void* Publish(std::shared_ptr<Communicator> communicator) {
  return Communicators().Add(std::move(communicator));
}

std::shared_ptr<Communicator> FindCommunicator(const void* handle) {
  auto found = Communicators().Find(handle);
  if (!found.ok()) Throw(kNcclInvalidArgument, "%s", found.status().message());
  return *std::move(found);
}

void Withdraw(const void* handle) { Communicators().Take(handle).IgnoreError(); }

void SettleIfUnused() {
  if (has_connected && Communicators().All().empty()) symm_client_synchronize(TheClient().get());
}

}  // namespace symm::nccl

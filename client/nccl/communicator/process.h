// What a process has one of. None is ever destroyed, so a program may exit without cleaning up.
#pragma once

#include <memory>

#include "client/nccl/communicator/communicator.h"

namespace symm::nccl {

// Connects when first asked.
const Client& TheClient();
// As cudaGetDevice gives it. Throws if there is no GPU.
int CurrentDevice();

void* Publish(std::shared_ptr<Communicator> communicator);
std::shared_ptr<Communicator> FindCommunicator(const void* handle);
void Withdraw(const void* handle);
// Once no communicator is left, waits until symm's threads have given back what was freed. The
// program's next call may be cudaDeviceReset, which no other thread's use of the device may
// overlap.
void SettleIfUnused();

}  // namespace symm::nccl

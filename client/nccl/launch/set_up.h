// Work that waits for other ranks, or for the device.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "client/nccl/communicator/communicator.h"

namespace symm::nccl {

struct SetUp {
  using Finish = std::function<void()>;

  // These are in progress until it ends. Unless it blocks, they then keep its failure.
  std::vector<std::shared_ptr<Communicator>> subjects;
  bool blocking;
  // Waits for nobody, and gives the part that does, which runs on another thread.
  std::function<Finish()> start;
  // Runs if the call or its group fails, and leaves the caller no handle to clean up.
  std::function<void()> undo = [] {};
};

// Starts them in order. Waits until those that block have ended, or one has failed.
NcclResult RunTogether(const std::vector<SetUp>& set_ups);

}  // namespace symm::nccl

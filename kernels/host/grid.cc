#include "kernels/host/grid.h"

#include "kernels/host/block.h"
#include "kernels/host/dispatch.h"

namespace symm::kernels {

void RunHostBlock(const Launch& launch, uint32_t index) {
  RunBlock<HostBlock>(HostCatalog(), launch, index);
}

HostGrid::HostGrid(uint32_t max_blocks, BlockFunction run_block) : run_block_(run_block) {
  for (uint32_t index = 1; index < max_blocks; ++index) {
    workers_.emplace_back([this, index](const std::stop_token& stop) { Work(stop, index); });
  }
}

bool HostGrid::Run(const Launch& launch) {
  if (launch.blocks == 1) {
    RunOne(launch, 0);
    return !trapped_;
  }
  MutexLock lock(mutex_);
  launch_ = &launch;
  blocks_ = launch.blocks;
  running_ = launch.blocks - 1;
  ++launches_;
  lock.Unlock();
  started_.notify_all();
  RunOne(launch, 0);
  lock.Lock();
  finished_.wait(lock, [&]() SYMM_REQUIRES(mutex_) { return running_ == 0; });
  return !trapped_;
}

void HostGrid::RunOne(const Launch& launch, uint32_t index) {
  try {
    run_block_(launch, index);
  } catch (const device::Trapped&) {
    trapped_ = true;
  }
}

void HostGrid::Work(const std::stop_token& stop, uint32_t index) {
  MutexLock lock(mutex_);
  uint64_t done = 0;
  while (started_.wait(
      lock, stop, [&]() SYMM_REQUIRES(mutex_) { return launches_ != done && index < blocks_; })) {
    done = launches_;
    const Launch& launch = *launch_;
    lock.Unlock();
    RunOne(launch, index);
    lock.Lock();
    if (--running_ == 0) finished_.notify_one();
  }
}

}  // namespace symm::kernels

#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <thread>
#include <vector>

#include "kernels/launch.h"
#include "platform/mutex.h"

namespace symm::kernels {

void RunHostBlock(const Launch& launch, uint32_t index);

// Runs launches on the CPU, one thread a block. The caller's thread runs block 0; the others are
// started up front, so that a launch only launches.
class HostGrid {
 public:
  using BlockFunction = void (*)(const Launch& launch, uint32_t index);

  explicit HostGrid(uint32_t max_blocks, BlockFunction run_block = RunHostBlock);
  HostGrid(const HostGrid&) = delete;
  HostGrid& operator=(const HostGrid&) = delete;
  ~HostGrid() = default;

  // Returns when every block has. One call at a time.
  // False once a kernel has trapped.
  bool Run(const Launch& launch);
  // Runs blocks that do not wait for each other, on this thread. Thread-safe.
  void RunInTurn(const Launch& launch) {
    for (uint32_t index = 0; index < launch.blocks; ++index) RunOne(launch, index);
  }

 private:
  void RunOne(const Launch& launch, uint32_t index);
  void Work(const std::stop_token& stop, uint32_t index);

  const BlockFunction run_block_;
  std::atomic<bool> trapped_{false};
  Mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable finished_;
  const Launch* launch_ SYMM_GUARDED_BY(mutex_) = nullptr;
  uint32_t blocks_ SYMM_GUARDED_BY(mutex_) = 0;
  uint64_t launches_ SYMM_GUARDED_BY(mutex_) = 0;
  uint32_t running_ SYMM_GUARDED_BY(mutex_) = 0;
  std::vector<std::jthread> workers_;  // Last, so that they stop first.
};

}  // namespace symm::kernels

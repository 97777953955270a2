#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "client/src/device/host_stream.h"
#include "kernels/host/grid.h"
#include "tests/support/simulated/driver.h"
#include "tests/support/simulated/switch.h"

namespace symm::simulated {

// Runs one stream's launches. Only that stream's thread uses it.
class Processors {
 public:
  // False if the kernel traps.
  bool Run(const kernels::Launch& launch) {
    if (launch.blocks > blocks_)
      grid_ = std::make_unique<kernels::HostGrid>(blocks_ = launch.blocks, RunSwitchedBlock);
    return grid_->Run(launch);
  }

 private:
  uint32_t blocks_ = 0;
  std::unique_ptr<kernels::HostGrid> grid_;
};

using Task = std::function<void(Processors&)>;

// Replaying the tasks in the order captured keeps every dependency within one rank. Event nodes
// stand at the two ends.
struct Graph {
  std::vector<CUevent> waits;
  std::vector<Task> tasks;
  std::vector<CUevent> records;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Capture {
  uint64_t id = 0;
  std::atomic<bool> open{true};
  std::atomic<bool> invalidated{false};
  std::mutex mutex;
  Graph graph;  // Guarded by mutex.
};

class Stream {
 public:
  // Null for a handle that is not live. The default streams are the current GPU's, and do not
  // synchronise with the others.
  static std::shared_ptr<Stream> Find(CUstream handle);

  // The legacy stream cannot be used while a blocking stream of its GPU is being captured. Trying
  // invalidates that capture, unless the call only asks about captures.
  static CUresult CheckLegacyUse(CUstream handle, std::string_view call);

  Stream(int gpu, bool blocking);

  int gpu() const { return gpu_; }
  uint64_t id() const { return id_; }
  client::Milestone End() const { return thread_.End(); }
  void Submit(Task task);

  // Null unless it is being captured.
  std::shared_ptr<Capture> capture() const;
  void Join(std::shared_ptr<Capture> capture);

 private:
  const int gpu_;
  const uint64_t id_;
  const uint64_t context_id_;
  const bool blocking_;
  client::HostStream thread_;
  const std::shared_ptr<Processors> processors_ = std::make_shared<Processors>();
  mutable std::mutex mutex_;
  std::shared_ptr<Capture> capture_;  // Guarded by mutex_.
};

}  // namespace symm::simulated

// Opens an entry point that takes a stream, and declares `stream`.
#define SYMM_ENTER_WITH_STREAM(handle)                                        \
  SYMM_ENTER_WITH_CONTEXT();                                                  \
  const auto stream = ::symm::simulated::Stream::Find(handle);                \
  if (stream == nullptr) return CUDA_ERROR_INVALID_HANDLE;                    \
  SYMM_CHECK_CU(::symm::simulated::Stream::CheckLegacyUse(handle, __func__)); \
  SYMM_CHECK_CU(::symm::simulated::ContextState(stream->gpu()))

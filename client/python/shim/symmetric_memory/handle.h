#pragma once

#include <torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>

#include "client/python/shim/symmetric_memory/memory_group.h"

namespace symm::shim {

// Frees a buffer or releases a window, on a stream of `device`: `stream`, or else the current one.
// During a graph capture that cannot be done, so it is done with a later one.
void GiveUp(c10::Device device, std::optional<c10::Stream> stream,
            std::function<symm_result_t(symm_stream_t)> how);

// One allocation's window in one group.
struct SharedWindow {
  SharedWindow(std::shared_ptr<MemoryGroup> members, Window shared);
  SharedWindow(const SharedWindow&) = delete;
  SharedWindow& operator=(const SharedWindow&) = delete;
  ~SharedWindow();

  const std::shared_ptr<MemoryGroup> group;
  const std::shared_ptr<Window> window;
  symm_window_t* const handle;
  const symm_window_info_t info;
};

// What rendezvous returns. Its tables point at a tensor's storage, since torch's kernels ignore
// get_offset. That is part way into the window only in a memory pool.
// NOLINTBEGIN(readability-identifier-naming): torch's names.
class Handle final : public c10d::symmetric_memory::SymmetricMemory {
 public:
  Handle(std::shared_ptr<SharedWindow> window, size_t offset, size_t bytes);

  const std::shared_ptr<SharedWindow>& window() const { return window_; }

  std::vector<void*> get_buffer_ptrs() override { return buffers_; }
  std::vector<void*> get_signal_pad_ptrs() override { return pads_; }
  void** get_buffer_ptrs_dev() override;
  void** get_signal_pad_ptrs_dev() override;
  size_t get_buffer_size() override { return bytes_; }
  size_t get_offset() override { return 0; }
  bool has_multicast_support() override { return window_->info.multicast != nullptr; }
  void* get_multicast_ptr() override;
  void barrier(int channel, size_t timeout_ms) override;
  void put_signal(int peer, int channel, size_t timeout_ms) override;
  void wait_signal(int source, int channel, size_t timeout_ms) override;
  int get_rank() override { return window_->group->rank(); }
  int get_world_size() override { return window_->group->size(); }
  c10::Device get_device() override { return window_->group->device(); }
  const std::vector<int>& get_rank_to_global_rank() override;
  int* get_rank_to_global_rank_dev() override;
  bool world_within_direct_access() override { return true; }
  std::string get_group_name() { return window_->group->name(); }  // NOLINT: newer torch only.

 private:
  std::shared_ptr<void> CopyToDevice(const void* data, size_t bytes);
  void Signal(size_t timeout_ms,
              const std::function<symm_result_t(uint64_t, symm_stream_t)>& launch);

  const std::shared_ptr<SharedWindow> window_;
  const size_t offset_;
  const size_t bytes_;
  std::vector<void*> buffers_;
  std::vector<void*> pads_;
  std::shared_ptr<void> own_table_;  // Null if the window's serves.
  std::once_flag has_global_ranks_;
  std::vector<int> global_ranks_;
  std::shared_ptr<void> global_ranks_on_device_;
};
// NOLINTEND(readability-identifier-naming)

// Has a view of the handle's buffers or pads, which torch makes without an owner, keep its window.
void KeepMapped(const at::Tensor& view, const Handle& handle);

}  // namespace symm::shim

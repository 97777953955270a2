#include "client/python/shim/symmetric_memory/handle.h"

#include "platform/mutex.h"

namespace symm::shim {
namespace {

void** AsTable(const uint64_t* table) {
  return reinterpret_cast<void**>(const_cast<uint64_t*>(table));
}

}  // namespace

void GiveUp(c10::Device device, std::optional<c10::Stream> stream,
            std::function<symm_result_t(symm_stream_t)> how) {
  using Release = std::function<bool()>;
  struct Postponed {
    Mutex mutex;
    std::vector<Release> releases SYMM_GUARDED_BY(mutex);
  };
  static auto* const postponed = new Postponed;
  if (Inert()) return;
  MutexLock lock(postponed->mutex);
  std::vector<Release> due = std::exchange(postponed->releases, {});
  lock.Unlock();
  due.emplace_back([=, how = std::move(how)] {
    return how(stream.has_value() ? stream->native_handle() : CurrentHandle(device)) !=
           SYMM_ERROR_INVALID_ARGUMENT;
  });
  std::erase_if(due, [](const Release& release) { return release(); });
  lock.Lock();
  postponed->releases.insert(postponed->releases.end(), due.begin(), due.end());
}

SharedWindow::SharedWindow(std::shared_ptr<MemoryGroup> members, Window shared)
    : group(std::move(members)),
      window(Own(new Window(std::move(shared)))),
      handle(window->get()),
      info(window->info()) {}

SharedWindow::~SharedWindow() {
  GiveUp(group->device(), std::nullopt, [released = window](symm_stream_t stream) -> symm_result_t {
    try {
      released->Release(stream);
      return SYMM_OK;
    } catch (const Exception& error) {
      return error.result();
    }
  });
}

Handle::Handle(std::shared_ptr<SharedWindow> window, size_t offset, size_t bytes)
    : window_(std::move(window)), offset_(offset), bytes_(bytes) {
  for (int rank = 0; rank < window_->group->size(); ++rank) {
    buffers_.push_back(reinterpret_cast<void*>(window_->info.peers[rank] + offset));
    pads_.push_back(reinterpret_cast<void*>(window_->info.pads[rank]));
  }
  if (offset != 0)
    own_table_ =
        CopyToDevice(static_cast<const void*>(buffers_.data()), buffers_.size() * sizeof(void*));
}

// Not through torch, whose allocator and stream may belong to a memory pool or a capture just now.
std::shared_ptr<void> Handle::CopyToDevice(const void* data, size_t bytes) {
  const c10::Device device = window_->group->device();
  auto* const buffer = detail::Make<symm_buffer_t>(symm_buffer_allocate, ProcessClient().get(),
                                                   OrdinalOf(device), bytes, 0U);
  std::shared_ptr<void> copy(detail::GetInfo(symm_buffer_get_info, buffer).data, [=](void*) {
    GiveUp(device, std::nullopt,
           [=](symm_stream_t stream) { return symm_buffer_free(buffer, stream); });
  });
  const Stream stream(OrdinalOf(device));
  stream.Copy(copy.get(), data, bytes);
  stream.Synchronize();
  return copy;
}

void** Handle::get_buffer_ptrs_dev() {
  return own_table_ != nullptr ? static_cast<void**>(own_table_.get())
                               : AsTable(window_->info.peers_on_device);
}

void** Handle::get_signal_pad_ptrs_dev() { return AsTable(window_->info.pads_on_device); }

void* Handle::get_multicast_ptr() {
  return has_multicast_support() ? static_cast<std::byte*>(window_->info.multicast) + offset_
                                 : nullptr;
}

// A `timeout_ms` of 0 follows the group's.
void Handle::Signal(size_t timeout_ms,
                    const std::function<symm_result_t(uint64_t, symm_stream_t)>& launch) {
  const uint64_t limit = std::min<uint64_t>(timeout_ms, UsableTimeout(milliseconds::max()).count());
  window_->group->Launch([&](symm_stream_t stream) { ThrowIfFailed(launch(limit, stream)); });
}

void Handle::barrier(int channel, size_t timeout_ms) {
  Signal(timeout_ms, [&](uint64_t limit, symm_stream_t stream) {
    return symm_signal_barrier(window_->handle, channel, limit, stream);
  });
}

void Handle::put_signal(int peer, int channel, size_t timeout_ms) {
  Signal(timeout_ms, [&](uint64_t limit, symm_stream_t stream) {
    return symm_put_signal(window_->handle, peer, channel, limit, stream);
  });
}

void Handle::wait_signal(int source, int channel, size_t timeout_ms) {
  Signal(timeout_ms, [&](uint64_t limit, symm_stream_t stream) {
    return symm_wait_signal(window_->handle, source, channel, limit, stream);
  });
}

const std::vector<int>& Handle::get_rank_to_global_rank() {
  std::call_once(has_global_ranks_, [&] {
    global_ranks_ = window_->group->GlobalRanks();
    global_ranks_on_device_ = Translated(
        [&] { return CopyToDevice(global_ranks_.data(), global_ranks_.size() * sizeof(int)); });
  });
  return global_ranks_;
}

int* Handle::get_rank_to_global_rank_dev() {
  get_rank_to_global_rank();
  return static_cast<int*>(global_ranks_on_device_.get());
}

void KeepMapped(const at::Tensor& view, const Handle& handle) {
  const c10::Storage& storage = view.storage();
  storage.set_data_ptr_noswap(
      {storage.mutable_data(), new std::shared_ptr(handle.window()),
       [](void* window) { delete static_cast<std::shared_ptr<SharedWindow>*>(window); },
       storage.device()});
}

}  // namespace symm::shim

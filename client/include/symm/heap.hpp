// A window with an allocator on top.
#ifndef SYMM_HEAP_HPP_
#define SYMM_HEAP_HPP_

#include <symm/memory.hpp>

namespace symm {

// Owns its window, whose table serves every allocation.
class Heap {
 public:
  explicit Heap(Window window)
      : window_(std::move(window)),
        handle_(detail::Make<symm_heap_t>(symm_heap_create, window_.get())) {}

  symm_heap_t* get() const { return handle_.get(); }
  const Window& window() const { return window_; }
  symm_heap_info_t info() const { return detail::GetInfo(symm_heap_get_info, get()); }

  // Returns an offset into the window.
  uint64_t Allocate(uint64_t bytes) const {
    return detail::Query<uint64_t>(symm_heap_allocate, get(), bytes);
  }
  void Free(uint64_t offset) const { ThrowIfFailed(symm_heap_free(get(), offset)); }
  // This rank's memory at that offset.
  void* At(uint64_t offset) const { return static_cast<char*>(window_.data()) + offset; }

  void Release(symm_stream_t stream) {
    window_.Release(stream);
    handle_.reset();
  }

 private:
  Window window_;
  detail::Owner<symm_heap_t, symm_heap_destroy> handle_;
};

}  // namespace symm

#endif  // SYMM_HEAP_HPP_

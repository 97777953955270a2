// Owning C++20 types over <symm/symm.h>, which documents each call. Errors are thrown as
// symm::Exception; destructors swallow them.
#ifndef SYMM_SYMM_HPP_
#define SYMM_SYMM_HPP_

#include <symm/symm.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

namespace symm {

inline constexpr int kHost = SYMM_DEVICE_HOST;

// NOLINTBEGIN(performance-enum-size): these have the width of the C types.
enum class DataType : symm_dtype_t {
  kFloat32 = SYMM_FLOAT32,
  kFloat16 = SYMM_FLOAT16,
  kBfloat16 = SYMM_BFLOAT16,
};
enum class Reduction : symm_reduction_t { kSum = SYMM_SUM };
enum class Algorithm : symm_algorithm_t {
  kAuto = SYMM_ALGORITHM_AUTO,
  kPush = SYMM_ALGORITHM_PUSH,
  kOneShot = SYMM_ALGORITHM_ONE_SHOT,
  kTwoShot = SYMM_ALGORITHM_TWO_SHOT,
  kPushTwoShot = SYMM_ALGORITHM_PUSH_TWO_SHOT,
};
// NOLINTEND(performance-enum-size)

class Exception : public std::runtime_error {
 public:
  Exception(symm_result_t result, const std::string& message)
      : std::runtime_error(message), result_(result) {}

  symm_result_t result() const { return result_; }

 private:
  symm_result_t result_;
};

inline void ThrowIfFailed(symm_result_t result) {
  if (result != SYMM_OK) throw Exception(result, symm_last_error());
}

namespace detail {

template <typename Handle, auto kDestroy>
struct Deleter {
  void operator()(Handle* handle) const { kDestroy(handle); }
};
template <typename Handle, auto kDestroy>
using Owner = std::unique_ptr<Handle, Deleter<Handle, kDestroy>>;

// Calls a C function whose last parameter receives a handle.
template <typename Handle, typename Function, typename... Arguments>
Handle* Make(Function function, Arguments... arguments) {
  Handle* handle = nullptr;
  ThrowIfFailed(function(arguments..., &handle));
  return handle;
}

template <typename Info, typename Handle>
Info GetInfo(symm_result_t (*get)(Handle*, Info*), Handle* handle) {
  Info info{};
  info.struct_size = sizeof(info);
  ThrowIfFailed(get(handle, &info));
  return info;
}

inline void FreeBuffer(symm_buffer_t* buffer) { symm_buffer_free(buffer, nullptr); }
inline void ReleaseWindow(symm_window_t* window) { symm_window_release(window, nullptr); }

// Set-up that has been started. Dropping it finishes it and drops the result.
template <typename Result, typename Pending, typename Handle,
          symm_result_t (*kFinish)(Pending*, Handle**)>
class Started {
 public:
  explicit Started(Pending* pending) : pending_(pending) {}
  Started(Started&& other) noexcept : pending_(std::exchange(other.pending_, nullptr)) {}
  Started& operator=(Started&&) = delete;
  ~Started() {
    Handle* handle = nullptr;
    if (pending_ != nullptr && kFinish(pending_, &handle) == SYMM_OK) const Result dropped(handle);
  }

  Result Finish() { return Result(Make<Handle>(kFinish, std::exchange(pending_, nullptr))); }

 private:
  Pending* pending_;
};

}  // namespace detail

class Stream {
 public:
  explicit Stream(int device)
      : stream_(detail::Make<void>(symm_stream_create, device), Destroy{device}) {}

  symm_stream_t get() const { return stream_.get(); }
  void Copy(void* to, const void* from, uint64_t bytes) const {
    ThrowIfFailed(symm_copy(stream_.get_deleter().device, to, from, bytes, get()));
  }
  void Synchronize() const {
    ThrowIfFailed(symm_stream_synchronize(stream_.get_deleter().device, get()));
  }

 private:
  struct Destroy {
    int device;
    void operator()(symm_stream_t stream) const { symm_stream_destroy(device, stream); }
  };
  std::unique_ptr<void, Destroy> stream_;
};

// The destructor frees it in the order of the null stream. Use Free if your own work on another
// stream may still touch it.
class Buffer {
 public:
  explicit Buffer(symm_buffer_t* adopted) : handle_(adopted) {}

  symm_buffer_t* get() const { return handle_.get(); }
  symm_buffer_info_t info() const { return detail::GetInfo(symm_buffer_get_info, get()); }
  void* data() const { return info().data; }

  void Free(symm_stream_t stream) {
    ThrowIfFailed(symm_buffer_free(get(), stream));
    std::ignore = handle_.release();
  }

 private:
  detail::Owner<symm_buffer_t, detail::FreeBuffer> handle_;
};

// The destructor releases it after the group's collectives, in the order of the null stream. Use
// Release if your own work on another stream may still touch it.
class Window {
 public:
  explicit Window(symm_window_t* adopted) : handle_(adopted) {}

  symm_window_t* get() const { return handle_.get(); }
  symm_window_info_t info() const { return detail::GetInfo(symm_window_get_info, get()); }
  void* data() const { return info().data; }

  void Release(symm_stream_t stream) {
    ThrowIfFailed(symm_window_release(get(), stream));
    std::ignore = handle_.release();
  }

 private:
  detail::Owner<symm_window_t, detail::ReleaseWindow> handle_;
};

using PendingWindow =
    detail::Started<Window, symm_pending_window_t, symm_window_t, symm_window_rendezvous_finish>;

// A byte offset in a window.
struct Place {
  // NOLINTNEXTLINE(google-explicit-constructor): a window stands for its start.
  Place(const Window& whole, uint64_t at = 0) : window(whole.get()), offset(at) {}

  symm_window_t* window;
  uint64_t offset;
};

struct CallOptions {
  Algorithm algorithm = Algorithm::kAuto;
  uint32_t blocks = 0;

  symm_call_options_t ToC() const {
    return {sizeof(symm_call_options_t), static_cast<symm_algorithm_t>(algorithm), blocks};
  }
};

// The destructor leaves the group.
class Group {
 public:
  explicit Group(symm_group_t* adopted) : handle_(adopted) {}

  symm_group_t* get() const { return handle_.get(); }
  symm_group_info_t info() const { return detail::GetInfo(symm_group_get_info, get()); }
  int rank() const { return info().rank; }
  int size() const { return info().size; }

  Window Allocate(uint64_t bytes, const char* name = nullptr) const {
    return Window(detail::Make<symm_window_t>(symm_window_allocate, get(), bytes, name));
  }
  Window Rendezvous(const Buffer& buffer, const char* name = nullptr) const {
    return Window(detail::Make<symm_window_t>(symm_window_rendezvous, get(), buffer.get(), name));
  }
  PendingWindow StartRendezvous(const Buffer& buffer, const char* name = nullptr) const {
    return PendingWindow(detail::Make<symm_pending_window_t>(symm_window_rendezvous_start, get(),
                                                             buffer.get(), name));
  }

  void Barrier(symm_stream_t stream) const { ThrowIfFailed(symm_barrier(get(), stream)); }
  void AllReduce(const void* input, void* output, uint64_t count, DataType type,
                 Reduction reduction, symm_stream_t stream, const CallOptions& options = {}) const {
    const symm_call_options_t c_options = options.ToC();
    ThrowIfFailed(symm_all_reduce(get(), input, output, count, static_cast<symm_dtype_t>(type),
                                  static_cast<symm_reduction_t>(reduction), &c_options, stream));
  }

  void Check() const { ThrowIfFailed(symm_group_check(get(), nullptr)); }
  void Synchronize(symm_stream_t stream) const {
    ThrowIfFailed(symm_group_synchronize(get(), stream));
  }
  void SetTimeout(std::chrono::milliseconds timeout) const {
    ThrowIfFailed(symm_group_set_timeout(get(), static_cast<uint64_t>(timeout.count())));
  }
  void Abort() const { ThrowIfFailed(symm_group_abort(get())); }
  void Leave() { ThrowIfFailed(symm_group_leave(handle_.release())); }

 private:
  detail::Owner<symm_group_t, symm_group_leave> handle_;
};

// With no copy, over the windows' group.
inline void AllReduce(Place input, Place output, uint64_t count, DataType type, Reduction reduction,
                      symm_stream_t stream, const CallOptions& options = {}) {
  const symm_call_options_t c_options = options.ToC();
  ThrowIfFailed(symm_all_reduce_window(input.window, input.offset, output.window, output.offset,
                                       count, static_cast<symm_dtype_t>(type),
                                       static_cast<symm_reduction_t>(reduction), &c_options,
                                       stream));
}

using PendingGroup =
    detail::Started<Group, symm_pending_join_t, symm_group_t, symm_group_join_finish>;

struct GroupOptions {
  std::string name;
  int rank = 0;
  int size = 1;
  int device = 0;
  std::chrono::milliseconds timeout{0};
  uint32_t max_blocks = 0;
  uint32_t flags = 0;

  symm_group_options_t ToC() const {
    return {sizeof(symm_group_options_t),           name.c_str(), rank, size, device, flags,
            static_cast<uint64_t>(timeout.count()), max_blocks,   0};
  }
};

class Client {
 public:
  explicit Client(const char* runtime_dir = nullptr, const char* job_key = nullptr) {
    const symm_client_options_t options{sizeof(options), runtime_dir, job_key};
    handle_.reset(detail::Make<symm_client_t>(symm_client_connect, &options));
  }

  symm_client_t* get() const { return handle_.get(); }

  Group Join(const GroupOptions& options) const {
    const symm_group_options_t c_options = options.ToC();
    return Group(detail::Make<symm_group_t>(symm_group_join, get(), &c_options));
  }
  PendingGroup StartJoin(const GroupOptions& options) const {
    const symm_group_options_t c_options = options.ToC();
    return PendingGroup(
        detail::Make<symm_pending_join_t>(symm_group_join_start, get(), &c_options));
  }
  Buffer Allocate(int device, uint64_t bytes, uint32_t flags = 0) const {
    return Buffer(detail::Make<symm_buffer_t>(symm_buffer_allocate, get(), device, bytes, flags));
  }

 private:
  detail::Owner<symm_client_t, symm_client_close> handle_;
};

}  // namespace symm

#endif  // SYMM_SYMM_HPP_

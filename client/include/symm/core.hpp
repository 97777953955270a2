// Errors, streams, and what the other C++ headers are built from.
#ifndef SYMM_CORE_HPP_
#define SYMM_CORE_HPP_

#include <symm/core.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace symm {

inline constexpr int kHost = SYMM_DEVICE_HOST;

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

// Calls a C function whose last parameter receives a result.
template <typename Result, typename Function, typename... Arguments>
Result Query(Function function, Arguments... arguments) {
  Result result{};
  if constexpr (requires { result.struct_size; }) result.struct_size = sizeof(result);
  ThrowIfFailed(function(arguments..., &result));
  return result;
}

template <typename Handle, typename Function, typename... Arguments>
Handle* Make(Function function, Arguments... arguments) {
  return Query<Handle*>(function, arguments...);
}

template <typename Info, typename Handle>
Info GetInfo(symm_result_t (*get)(Handle*, Info*), Handle* handle) {
  return Query<Info>(get, handle);
}

// Set-up that has been started. Dropping it cancels it.
template <typename Result, typename Pending, typename Handle,
          symm_result_t (*kFinish)(Pending*, Handle**), auto kWait, auto kCancel>
class Started {
 public:
  explicit Started(Pending* pending) : pending_(pending) {}
  Started(Started&& other) noexcept : pending_(other.pending_.exchange(nullptr)) {}
  Started& operator=(Started&&) = delete;
  ~Started() {
    if (pending_ == nullptr) return;
    Cancel();
    Handle* handle = nullptr;
    if (kFinish(pending_, &handle) == SYMM_OK) const Result dropped(handle);
  }

  // Whether Finish would now return at once.
  bool WaitFor(std::chrono::milliseconds timeout) const {
    const uint64_t limit = timeout.count() > 0 ? static_cast<uint64_t>(timeout.count()) : 0;
    return Query<int32_t>(kWait, pending_.load(), limit) != 0;
  }
  // From any thread. It does nothing once Finish has returned.
  void Cancel(const char* reason = nullptr) const {
    if (Pending* const pending = pending_) kCancel(pending, reason);
  }

  Result Finish() {
    Handle* handle = nullptr;
    const symm_result_t result = kFinish(pending_, &handle);
    pending_ = nullptr;
    ThrowIfFailed(result);
    return Result(handle);
  }

 private:
  std::atomic<Pending*> pending_;
};

}  // namespace detail

class Event {
 public:
  explicit Event(symm_event_t* adopted) : handle_(adopted) {}

  bool Passed() const { return detail::Query<int32_t>(symm_event_query, handle_.get()) != 0; }

 private:
  detail::Owner<symm_event_t, symm_event_destroy> handle_;
};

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

}  // namespace symm

#endif  // SYMM_CORE_HPP_

// Signals and one-sided transfers on a stream.
#ifndef SYMM_SIGNALS_HPP_
#define SYMM_SIGNALS_HPP_

#include <symm/signals.h>

#include <chrono>
#include <symm/call_types.hpp>
#include <symm/memory.hpp>

namespace symm {

// NOLINTBEGIN(performance-enum-size): these have the width of the C types.
enum class SignalOp : symm_signal_op_t { kSet = SYMM_SIGNAL_SET, kAdd = SYMM_SIGNAL_ADD };
enum class Comparison : symm_comparison_t {
  kEqual = SYMM_EQUAL,
  kNotEqual = SYMM_NOT_EQUAL,
  kGreater = SYMM_GREATER,
  kLessOrEqual = SYMM_LESS_OR_EQUAL,
  kLess = SYMM_LESS,
  kGreaterOrEqual = SYMM_GREATER_OR_EQUAL,
};
// NOLINTEND(performance-enum-size)

// Zero follows the group's timeout.
using Timeout = std::chrono::duration<uint64_t, std::milli>;
inline constexpr Timeout kNoDeadline{SYMM_NO_DEADLINE};
inline constexpr int kAnyRank = SYMM_ANY_RANK;

inline symm_device_window_t DeviceHandle(const Window& window) {
  return detail::Query<symm_device_window_t>(symm_window_get_device_handle, window.get());
}

inline void PutSignal(const Window& window, int peer, int channel, symm_stream_t stream,
                      Timeout timeout = {}) {
  ThrowIfFailed(symm_put_signal(window.get(), peer, channel, timeout.count(), stream));
}
inline void WaitSignal(const Window& window, int source, int channel, symm_stream_t stream,
                       Timeout timeout = {}) {
  ThrowIfFailed(symm_wait_signal(window.get(), source, channel, timeout.count(), stream));
}
inline void SignalBarrier(const Window& window, int channel, symm_stream_t stream,
                          Timeout timeout = {}) {
  ThrowIfFailed(symm_signal_barrier(window.get(), channel, timeout.count(), stream));
}

using Location = symm_location_t;

inline Location InBuffer(const Window& window, int rank, uint64_t offset = 0) {
  return {window.get(), rank, SYMM_IN_BUFFER, offset};
}
inline Location InPad(const Window& window, int rank, uint64_t offset = 0) {
  return {window.get(), rank, SYMM_IN_PAD, offset};
}

inline void Signal(Location signal, uint64_t value, SignalOp op, symm_stream_t stream) {
  ThrowIfFailed(symm_signal(signal, value, detail::ToC(op), stream));
}
inline void WaitUntil(Location signal, Comparison comparison, uint64_t value, int source,
                      symm_stream_t stream, Timeout timeout = {}) {
  ThrowIfFailed(
      symm_wait_until(signal, detail::ToC(comparison), value, source, timeout.count(), stream));
}

inline void Put(Location to, const void* from, uint64_t bytes, symm_stream_t stream) {
  ThrowIfFailed(symm_put(to, from, bytes, stream));
}
inline void Get(void* to, Location from, uint64_t bytes, symm_stream_t stream) {
  ThrowIfFailed(symm_get(to, from, bytes, stream));
}
inline void PutWithSignal(Location to, const void* from, uint64_t bytes, Location signal,
                          uint64_t value, SignalOp op, symm_stream_t stream) {
  ThrowIfFailed(symm_put_with_signal(to, from, bytes, signal, value, detail::ToC(op), stream));
}

inline void WriteValue32(Location to, uint32_t value, symm_stream_t stream) {
  ThrowIfFailed(symm_write_value32(to, value, stream));
}
inline void Memset32(Location to, uint32_t value, uint64_t count, symm_stream_t stream) {
  ThrowIfFailed(symm_memset32(to, value, count, stream));
}

}  // namespace symm

#endif  // SYMM_SIGNALS_HPP_

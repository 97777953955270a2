// The bootstrap: an all-gather over TCP, for ranks that may share no daemon.
//
// Each rank connects to one process's server, and sends a Request and its record. When every rank
// has sent one for the same topic, each gets an Answer and all the records. If a rank hangs up
// before that, or the ranks disagree, they get the problem instead, as do those that come later.
//
// The exception is a topic whose ranks all name one daemon. They are joining there at the same
// time, and the daemon tells them the outcome, so the server says nothing. A rank whose join fails
// may send a new request on its connection, which replaces its first.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace symm::nccl {

inline constexpr uint32_t kMostRecordBytes = 2048;

struct Request {
  uint64_t secret = 0;
  uint64_t topic = 0;
  uint64_t daemon = 0;  // Where the rank is joining, or 0.
  int32_t rank = 0;
  int32_t size = 0;
  uint32_t hands_over = 0;  // Whether the real NCCL starts after the answer.
  uint32_t record_bytes = 0;
};

// After it comes the problem, or each rank's record behind its length as a uint32_t.
struct Answer {
  uint64_t inverted_secret = 0;
  uint64_t result = 0;  // An NcclResult.
  uint64_t bytes = 0;
};

template <typename T>
std::string BytesOf(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// Moves the start of `bytes` into `value`, if there are enough.
template <typename T>
bool Consume(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof(value)) return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(value));
  bytes.remove_prefix(sizeof(value));
  return true;
}

}  // namespace symm::nccl

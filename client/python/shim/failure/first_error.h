#pragma once

#include <atomic>
#include <cstring>
#include <optional>

#include "client/python/shim/runtime/process.h"

namespace symm::shim {

// Where the ranks of a process group leave the first cause of its failure. A rank that fails in one
// of its groups aborts the others, and a peer that waits there would hear only of the abort.
// Thread-safe.
class FirstError {
 public:
  // Every rank of the host group makes one together.
  explicit FirstError(const Group& group)
      : window_(group.Allocate(0, "cause")),
        entry_(*reinterpret_cast<Entry*>(window_.info().pads[0])) {}

  // Unless a rank has done so before.
  void Post(const Exception& cause) {
    if (entry_.claimed.exchange(true)) return;
    std::string_view(cause.what()).copy(entry_.text, sizeof(entry_.text));
    entry_.result = cause.result();
  }
  std::optional<Exception> Read() const {
    const symm_result_t result = entry_.result;
    if (result == SYMM_OK) return std::nullopt;
    return Exception(result, std::string(entry_.text, strnlen(entry_.text, sizeof(entry_.text))));
  }

 private:
  struct Entry {
    std::atomic<bool> claimed;
    std::atomic<symm_result_t> result;  // Written last.
    char text[4096];
  };
  static_assert(sizeof(Entry) <= SYMM_DEFAULT_PAD_BYTES);

  const Window window_;
  Entry& entry_;  // In rank 0's pad.
};

}  // namespace symm::shim

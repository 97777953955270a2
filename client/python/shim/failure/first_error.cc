#include "client/python/shim/failure/first_error.h"

#include <atomic>
#include <cstring>

namespace symm::shim {

struct FirstError::Entry {
  std::atomic<bool> claimed;
  std::atomic<symm_result_t> result;  // Written last.
  char text[4096];
};

FirstError::FirstError(const Group& group)
    : window_(group.Allocate(0, "cause")),
      entry_(*reinterpret_cast<Entry*>(window_.info().pads[0])) {
  static_assert(sizeof(Entry) <= SYMM_DEFAULT_PAD_BYTES);
}

void FirstError::Post(const Exception& cause) {
  if (entry_.claimed.exchange(true)) return;
  std::string_view(cause.what()).copy(entry_.text, sizeof(entry_.text));
  entry_.result = cause.result();
}

std::optional<Exception> FirstError::Read() const {
  const symm_result_t result = entry_.result;
  if (result == SYMM_OK) return std::nullopt;
  return Exception(result, std::string(entry_.text, strnlen(entry_.text, sizeof(entry_.text))));
}

}  // namespace symm::shim

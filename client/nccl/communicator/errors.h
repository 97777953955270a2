#pragma once

#include <absl/strings/str_format.h>

#include <stdexcept>
#include <string>
#include <symm/core.hpp>

#include "client/nccl/abi.h"

namespace symm::nccl {

class Failure : public std::runtime_error {
 public:
  Failure(NcclResult result, const std::string& message)
      : std::runtime_error(message), result_(result) {}

  NcclResult result() const { return result_; }
  Failure In(const std::string& context) const { return {result_, context + ": " + what()}; }

 private:
  NcclResult result_;
};

template <typename... Args>
[[noreturn, gnu::cold]] void Throw(NcclResult result, const absl::FormatSpec<Args...>& format,
                                   const Args&... args) {
  throw Failure(result, absl::StrFormat(format, args...));
}

template <typename... Args>
void Require(bool holds, const absl::FormatSpec<Args...>& format, const Args&... args) {
  if (!holds) Throw(kNcclInvalidArgument, format, args...);
}

// What a pointer for a result points to.
template <typename T>
T& Out(T* pointer) {
  Require(pointer != nullptr, "the pointer for the result is NULL");
  return *pointer;
}

// The exception being handled, in NCCL's terms.
Failure Caught();

// Makes it the process's last error, and prints it if NCCL_DEBUG asks. Gives its result.
NcclResult Report(const Failure& failure);
// Prints it if NCCL_DEBUG asks.
void Inform(const std::string& text);
// Valid until this thread asks again.
const char* LastError();
// `text` and the last error, if that had this result. It lasts as long as the process, as a
// program expects of ncclGetErrorString, which is all that many print.
const char* WithCause(int result, const char* text);

}  // namespace symm::nccl

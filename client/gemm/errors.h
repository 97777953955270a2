#pragma once

#include <symm/core.hpp>

#include "platform/status.h"

namespace symm::gemm {

template <typename... Args>
[[noreturn]] void Throw(symm_result_t result, const absl::FormatSpec<Args...>& format,
                        const Args&... args) {
  throw Exception(result, absl::StrFormat(format, args...));
}

template <typename... Args>
void Require(bool holds, const absl::FormatSpec<Args...>& format, const Args&... args) {
  if (!holds) Throw(SYMM_ERROR_INVALID_ARGUMENT, format, args...);
}

inline void Must(symm_result_t result, const absl::Status& status) {
  if (!status.ok()) Throw(result, "%s", status.message());
}

template <typename T>
T Must(symm_result_t result, absl::StatusOr<T> value) {
  Must(result, value.status());
  return *std::move(value);
}

}  // namespace symm::gemm

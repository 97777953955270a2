// Helpers for absl::Status, which carries every error inside symm.
//
// Four codes have a narrower meaning here than in Abseil, and travel over gRPC with it:
//   kFailedPrecondition  ranks disagree
//   kAborted             a rank died or left
//   kCancelled           someone aborted the group
//   kDataLoss            the CUDA context has faulted, and nothing runs in it any more
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>

#include <exception>
#include <string>
#include <utility>

#define SYMM_RETURN_IF_ERROR(expression)                                                \
  do {                                                                                  \
    if (absl::Status symm_status = (expression); !symm_status.ok()) return symm_status; \
  } while (false)

#define SYMM_CONCAT_INNER(a, b) a##b
#define SYMM_CONCAT(a, b) SYMM_CONCAT_INNER(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SYMM_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                   \
  if (!result.ok()) return std::move(result).status();          \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define SYMM_ASSIGN_OR_RETURN(target, expression) \
  SYMM_ASSIGN_OR_RETURN_INNER(SYMM_CONCAT(result_, __LINE__), target, expression)

namespace symm {

// Out of line, so that a check that passes costs its caller next to nothing.
template <typename... Args>
[[gnu::cold, gnu::noinline]] absl::Status Error(absl::StatusCode code,
                                                const absl::FormatSpec<Args...>& format,
                                                const Args&... args) {
  return {code, absl::StrFormat(format, args...)};
}

template <typename... Args>
[[gnu::cold]] absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return Error(absl::StatusCode::kInvalidArgument, format, args...);
}

// "`what`: <text of `error_number`>", with the closest code.
absl::Status SystemError(int error_number, const std::string& what);

// The same for an exception of the standard library, such as from a thread that cannot start.
absl::Status FromException(const std::exception& error);

// "`context`: <message>", with the same code. An OK status stays OK.
absl::Status Annotate(const absl::Status& status, const std::string& context);

}  // namespace symm

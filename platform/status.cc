#include "platform/status.h"

#include <cerrno>
#include <system_error>

namespace symm {
namespace {

absl::StatusCode CodeOf(int error_number) {
  switch (error_number) {
    case ENOMEM:
    case ENOSPC:
    case EMFILE:
    case ENFILE:
    case ENOBUFS:
    case ETOOMANYREFS:
      return absl::StatusCode::kResourceExhausted;
    case EACCES:
    case EPERM:
      return absl::StatusCode::kPermissionDenied;
    case ENOENT:
    case ECONNREFUSED:
    case ECONNRESET:
    case EPIPE:
      return absl::StatusCode::kUnavailable;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

absl::Status SystemError(int error_number, const std::string& what) {
  return Error(CodeOf(error_number), "%s: %s", what, std::generic_category().message(error_number));
}

absl::Status Annotate(const absl::Status& status, const std::string& context) {
  if (status.ok()) return status;
  return Error(status.code(), "%s: %s", context, status.message());
}

}  // namespace symm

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

absl::Status FromException(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
    return absl::ResourceExhaustedError("out of host memory");
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  if (system == nullptr || system->code() != std::errc::resource_unavailable_try_again)
    return absl::InternalError(error.what());
  return absl::ResourceExhaustedError(
      "cannot start a thread; raise the limit on processes or on address space (ulimit -u, "
      "ulimit -v, or the cgroup's pids.max)");
}

absl::Status Annotate(const absl::Status& status, const std::string& context) {
  if (status.ok()) return status;
  return Error(status.code(), "%s: %s", context, status.message());
}

}  // namespace symm

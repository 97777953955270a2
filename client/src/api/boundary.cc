#include "client/src/api/boundary.h"

#include <array>
#include <new>
#include <nvtx3/nvtx3.hpp>

#include "platform/fork_guard.h"

namespace symm::client {
namespace {

constexpr size_t kMaxStructSize = 4096;

// A fixed buffer, so that reporting an error cannot fail.
thread_local std::array<char, 4096> last_error{};

// A range costs a few nanoseconds unless a profiler is attached.
struct TraceDomain {
  static constexpr const char* name = "symm";  // NOLINT(readability-identifier-naming): NVTX's.
};

symm_result_t Fail(symm_result_t result, std::string_view message) noexcept {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return result;
}

symm_result_t ResultOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
      return SYMM_ERROR_INVALID_ARGUMENT;
    case absl::StatusCode::kResourceExhausted:
      return SYMM_ERROR_OUT_OF_MEMORY;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kUnauthenticated:
      return SYMM_ERROR_UNAVAILABLE;
    case absl::StatusCode::kPermissionDenied:
      return SYMM_ERROR_PERMISSION;
    case absl::StatusCode::kUnimplemented:
      return SYMM_ERROR_UNSUPPORTED;
    case absl::StatusCode::kAlreadyExists:
      return SYMM_ERROR_RANK_TAKEN;
    case absl::StatusCode::kFailedPrecondition:
      return SYMM_ERROR_MISMATCH;
    case absl::StatusCode::kDeadlineExceeded:
      return SYMM_ERROR_TIMEOUT;
    case absl::StatusCode::kAborted:
      return SYMM_ERROR_PEER_GONE;
    case absl::StatusCode::kCancelled:
      return SYMM_ERROR_ABORTED;
    default:
      return SYMM_ERROR_SYSTEM;
  }
}

symm_result_t Fail(const absl::Status& status) noexcept {
  return Fail(ResultOf(status.code()), {status.message().data(), status.message().size()});
}

}  // namespace

symm_result_t Enter(absl::FunctionRef<absl::Status()> body, const char* name) noexcept {
  if (ForkGuard::InForkedChild()) {
    return Fail(SYMM_ERROR_UNSUPPORTED,
                "this process was forked from one that uses symm; start ranks with exec or spawn");
  }
  const nvtx3::scoped_range_in<TraceDomain> range(name);
  try {
    const absl::Status status = body();
    return status.ok() ? SYMM_OK : Fail(status);
  } catch (const std::bad_alloc&) {
    return Fail(SYMM_ERROR_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return Fail(FromException(error));
  }
}

absl::Status CheckFlags(uint32_t flags, uint32_t known) {
  if ((flags & ~known) == 0) return absl::OkStatus();
  return Invalid("flags 0x%x are not known: the valid bits are 0x%x", flags, known);
}

absl::Status CheckBytes(uint64_t bytes) {
  if (bytes <= abi::kMaxBytes) return absl::OkStatus();
  return Invalid("size %d is out of range: use 0 to %d bytes", bytes, abi::kMaxBytes);
}

absl::StatusOr<Placement> PlacementOf(uint32_t buffer_flags) {
  SYMM_RETURN_IF_ERROR(CheckFlags(buffer_flags, SYMM_BUFFER_OWN_SEGMENT | SYMM_BUFFER_MULTICAST));
  if ((buffer_flags & SYMM_BUFFER_MULTICAST) != 0) return Placement::kForMulticast;
  return buffer_flags != 0 ? Placement::kOwnSegment : Placement::kAnywhere;
}

absl::StatusOr<std::shared_ptr<Fence>> FenceOrNone(absl::StatusOr<std::shared_ptr<Fence>> fence) {
  if (absl::IsDataLoss(fence.status())) return nullptr;
  return fence;
}

absl::Status CheckStructSize(const void* user, const char* name, size_t first_size) {
  SYMM_RETURN_IF_ERROR(CheckNotNull(user, name));
  const size_t size = *static_cast<const size_t*>(user);
  if (size >= first_size && size <= kMaxStructSize) return absl::OkStatus();
  return Invalid("%s.struct_size is %d: set it to sizeof the struct (%d to %d)", name, size,
                 first_size, kMaxStructSize);
}

absl::Status CheckNoUnknownFields(const void* user, const char* name, size_t known_size) {
  const auto* bytes = static_cast<const unsigned char*>(user);
  for (size_t at = known_size; at < *static_cast<const size_t*>(user); ++at) {
    if (bytes[at] == 0) continue;
    return Error(absl::StatusCode::kUnimplemented, "%s sets a field that symm %s does not have",
                 name, SYMM_VERSION_STRING);
  }
  return absl::OkStatus();
}

}  // namespace symm::client

const char* symm_last_error() { return symm::client::last_error.data(); }

symm_result_t symm_set_last_error(symm_result_t result, const char* text) {
  if (text == symm_last_error()) return result;
  return symm::client::Fail(result, text != nullptr ? text : "");
}

const char* symm_result_name(symm_result_t result) {
  constexpr std::array kNames = {"SYMM_OK",
                                 "SYMM_ERROR_INVALID_ARGUMENT",
                                 "SYMM_ERROR_OUT_OF_MEMORY",
                                 "SYMM_ERROR_UNAVAILABLE",
                                 "SYMM_ERROR_PERMISSION",
                                 "SYMM_ERROR_UNSUPPORTED",
                                 "SYMM_ERROR_RANK_TAKEN",
                                 "SYMM_ERROR_MISMATCH",
                                 "SYMM_ERROR_TIMEOUT",
                                 "SYMM_ERROR_PEER_GONE",
                                 "SYMM_ERROR_ABORTED",
                                 "SYMM_ERROR_SYSTEM"};
  static_assert(kNames.size() == SYMM_ERROR_SYSTEM + 1);
  return result >= 0 && result <= SYMM_ERROR_SYSTEM ? kNames[result] : "unknown result";
}

const char* symm_version() { return SYMM_VERSION_STRING; }

#include "client/src/session/connection/grpc_runtime.h"

#include <dlfcn.h>
#include <google/protobuf/message_lite.h>
#include <grpc/grpc.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>
#include <vector>

#include "platform/mutex.h"
#include "platform/process.h"
#include "platform/text.h"
#include "platform/unique_fd.h"

namespace symm::client {
namespace {

// The distribution's Protobuf has no symbol versions, and cannot be linked into a shared library.
// So a copy that the loader finds first takes the place of whatever parts of it have equal names.
absl::Status FindOtherProtobuf() {
  // In every release, and in the file that every program with a message links.
  constexpr const char* kSymbol = "_ZN6google8protobuf23ShutdownProtobufLibraryEv";
  void* const self = dlopen(PathOfThisBinary().c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (self == nullptr) return absl::OkStatus();  // This is a program, with what it was built for.
  const void* const ours = dlsym(self, kSymbol);
  dlclose(self);
  // As it was bound when this library was loaded. A copy that comes later does no harm.
  const auto* used = reinterpret_cast<const void*>(&google::protobuf::ShutdownProtobufLibrary);
  Dl_info other{};
  if (used == ours || dladdr(used, &other) == 0) return absl::OkStatus();
  return Error(absl::StatusCode::kUnimplemented,
               "%s puts its own Protobuf in the global scope, where it replaces parts of symm's; "
               "load it with RTLD_LOCAL or after symm, or link it with -Wl,--exclude-libs,ALL",
               Quote(other.dli_fname));
}

absl::Status CheckSpareDescriptors() {
  std::array<UniqueFd, 8> spare;  // Twice what gRPC opens for its pollers.
  for (UniqueFd& each : spare) {
    each.Reset(eventfd(0, EFD_CLOEXEC));
    if (!each.valid()) return SystemError(errno, "open descriptors for gRPC (ulimit -n)");
  }
  return absl::OkStatus();
}

// gRPC would wait for ever for a thread that did not start. It has one for each core, within these
// bounds, and a few more.
absl::Status CheckSpareThreads() {
  const int64_t count = std::clamp<int64_t>(sysconf(_SC_NPROCESSORS_CONF), 2, 32) + 8;
  Mutex gate;
  std::vector<std::jthread> threads;
  const MutexLock closed(gate);
  try {
    while (std::ssize(threads) < count)
      threads.emplace_back([&gate] { const MutexLock passing(gate); });
  } catch (const std::exception& error) {
    return FromException(error);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckProtobuf() {
  static const auto* const status = new absl::Status(FindOtherProtobuf());
  return *status;
}

absl::Status PrepareGrpc() {
  static Mutex mutex;
  static grpc_channel* keeper = nullptr;
  const MutexLock lock(mutex);
  if (keeper != nullptr) return absl::OkStatus();
  SYMM_RETURN_IF_ERROR(CheckSpareDescriptors());
  SYMM_RETURN_IF_ERROR(CheckSpareThreads());
  // Its threads and pollers go with the last channel. This one is never destroyed, so a
  // reconnection needs no more than a socket.
  grpc_init();
  keeper = grpc_lame_client_channel_create("keeper", GRPC_STATUS_UNAVAILABLE, "");
  return absl::OkStatus();
}

}  // namespace symm::client

#include "daemon/service/systemd.h"

#include <absl/strings/numbers.h>
#include <dlfcn.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <memory>

#include "platform/environment.h"
#include "platform/text.h"

#define SYMM_LOOK_UP(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

namespace symm::daemon {
namespace {

// Tells stored descriptors from sockets. Short, since all the names come back in one environment
// variable, which Linux limits to 128 KiB.
constexpr std::string_view kStoredPrefix = "+";

using Malloced = std::unique_ptr<void, decltype(&free)>;

}  // namespace

absl::StatusOr<Systemd> Systemd::Find() {
  Systemd systemd;
  const bool listening = env::Get("NOTIFY_SOCKET").has_value();
  if (!listening && !env::Get("LISTEN_FDS").has_value()) return systemd;
  void* library = dlopen("libsystemd.so.0", RTLD_NOW);
  if (library == nullptr) {
    return Error(absl::StatusCode::kUnavailable, "running under systemd needs libsystemd: %s",
                 dlerror());
  }
  const auto notify = SYMM_LOOK_UP(library, sd_pid_notify_with_fds);
  const auto watchdog_enabled = SYMM_LOOK_UP(library, sd_watchdog_enabled);
  const auto listen_fds = SYMM_LOOK_UP(library, sd_listen_fds_with_names);
  if (!notify || !watchdog_enabled || !listen_fds) {
    return absl::UnavailableError("libsystemd is too old");
  }

  if (listening) systemd.notify_ = notify;
  if (uint64_t microseconds = 0; watchdog_enabled(/*unset_environment=*/1, &microseconds) > 0) {
    systemd.watchdog_ = absl::Microseconds(microseconds);
  }
  if (size_t capacity = 0; absl::SimpleAtoi(env::Get("FDSTORE").value_or(""), &capacity)) {
    systemd.capacity_ = capacity;
  }

  char** names = nullptr;
  const int count = listen_fds(/*unset_environment=*/1, &names);
  if (count < 0) return SystemError(-count, "take the descriptors that systemd passed");
  const Malloced list(static_cast<void*>(names), free);
  for (int i = 0; i < count; ++i) {
    const Malloced name(names[i], free);
    UniqueFd descriptor(SD_LISTEN_FDS_START + i);
    if (std::string_view(names[i]).starts_with(kStoredPrefix)) {
      systemd.stored_[names[i] + kStoredPrefix.size()] = std::move(descriptor);
    } else {
      systemd.sockets_.push_back(std::move(descriptor));
    }
  }
  return systemd;
}

void Systemd::Notify(const std::string& state) const {
  if (const int result = listening() ? notify_(0, 0, state.c_str(), nullptr, 0) : 0; result < 0)
    spdlog::warn("{}", std::string(SystemError(-result, "tell systemd " + Quote(state)).message()));
}

// Unless told not to, systemd polls what it stores, and drops a descriptor that reports an error.
absl::Status Systemd::Store(const std::string& name, int descriptor) const {
  const std::string state =
      absl::StrFormat("FDSTORE=1\nFDPOLL=0\nFDNAME=%s%s", kStoredPrefix, name);
  const int result = listening() ? notify_(0, 0, state.c_str(), &descriptor, 1) : 0;
  return result < 0 ? SystemError(-result, "notify systemd") : absl::OkStatus();
}

void Systemd::Remove(const std::string& name) const {
  Notify(absl::StrFormat("FDSTOREREMOVE=1\nFDNAME=%s%s", kStoredPrefix, name));
}

}  // namespace symm::daemon

// What an operator can set, by a flag or in the config file.
#pragma once

#include <absl/time/time.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "daemon/cluster/options.h"
#include "daemon/core/clients/quotas.h"
#include "daemon/service/metrics/tcp_address.h"
#include "proto/rules.h"

namespace symm::daemon {

struct Settings {
  std::string runtime_dir = kSystemRuntimeDir;
  std::string admin_dir;  // Empty for none.
  std::string log_level = "info";
  // Half of what an NVSwitch node has: other libraries draw on the same slots.
  uint64_t multicast_slots = 64;
  absl::Duration idle_exit = absl::InfiniteDuration();
  std::optional<TcpAddress> metrics_address;
  Quotas quotas;
  ClusterOptions cluster;
};

// One member of a Settings, as text.
struct Setting {
  const char* name;  // The key, and the flag without its dashes.
  std::string kind;  // DIR, N, SIZE, TIME and so on.
  const char* help;
  // `label` names the setting in the error.
  std::function<absl::Status(const std::string& label, const std::string& text)> parse;
  std::function<std::string()> show;
};

// The result refers to `settings`.
std::vector<Setting> Describe(Settings& settings);

}  // namespace symm::daemon

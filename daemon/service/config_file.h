// symmd.conf: `key = value` lines and # comments.
#pragma once

#include <string>

#include "daemon/service/settings.h"

namespace symm::daemon {

inline constexpr const char* kDefaultConfigFile = "/etc/symm/symmd.conf";

// Changes the settings that the file names. An error gives the path, the line and the cause.
absl::Status ReadConfigFile(const std::string& path, Settings& settings);

}  // namespace symm::daemon

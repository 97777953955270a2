// Whether the process behind a socket may be given a job's key and memory.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "platform/status.h"

namespace symm::client {

// With `expected`, it must have that uid. Otherwise it may be root, this user, or the owner of a
// directory that nobody else can write to and that not just anybody could have made.
absl::Status CheckDaemon(int socket, const std::string& directory, std::optional<uid_t> expected);

}  // namespace symm::client

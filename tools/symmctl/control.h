// symmctl watch, abort and release.
#pragma once

#include <cstdint>
#include <string>

#include "platform/status.h"

namespace symm::ctl {

// A group or a retained buffer. Either field will do.
struct Selection {
  std::string name;
  uint64_t id = 0;
};

// Prints events until it is interrupted.
absl::Status Watch(bool admin, bool json);
absl::Status AbortGroup(const Selection& group, bool admin);
absl::Status ReleaseBuffer(const Selection& buffer, bool admin);

}  // namespace symm::ctl

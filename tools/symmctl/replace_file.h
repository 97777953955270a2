#pragma once

#include <sys/types.h>

#include <string>

#include "platform/status.h"

namespace symm::ctl {

// Writes through a link, and by renaming, so that a reader gets the whole of the old text or of the
// new. A file that exists keeps its mode.
absl::Status ReplaceFile(const std::string& path, const std::string& text, mode_t mode_if_new);
// Tries all of that but the renaming, and leaves nothing behind.
absl::Status CheckReplaceable(const std::string& path);

}  // namespace symm::ctl

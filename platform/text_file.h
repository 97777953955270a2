#pragma once

#include <string>

#include "platform/status.h"

namespace symm {

// Reads a regular file as editors save it: the result has no byte-order mark or no-break space, and
// its lines end in \n. `label` names the file in an error.
absl::StatusOr<std::string> ReadTextFile(const std::string& path, const std::string& label,
                                         size_t max_bytes);

}  // namespace symm

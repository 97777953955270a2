#pragma once

#include <absl/status/status.h>

namespace symm::daemon {

// What to check after a call to etcd has failed so, as a clause to add to its message. It may be
// empty.
const char* HintFor(const absl::Status& failure, bool with_tls);

}  // namespace symm::daemon

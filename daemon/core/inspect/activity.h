// Reading a status page, whose owner may have written anything there.
#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>
#include <vector>

#include "daemon/core/member.h"

namespace symm::daemon {

// What a rank's page says that it is doing. Every rank in it is in range.
struct Activity {
  struct Wait {
    uint64_t sequence = 0;  // Of a collective; 0 for any other wait.
    std::string what;       // Such as "all_reduce #1041" or "wait_signal on channel 3".
    std::vector<int> sources = {};
    absl::Duration waited = {};
    abi::RankSet reached = {};                     // The sources that have begun the collective.
    std::vector<std::string> previous_calls = {};  // Of each source; empty where not known.
  };

  std::vector<Wait> waits;         // At most one is a collective, and that comes first.
  std::optional<uint64_t> issued;  // How many collectives it has launched, unless it uses graphs.
  std::string last_issued;
  std::string failure;  // A sentence, if one of its kernels has failed by itself.
};

// `member` must be present.
Activity ReadActivity(const Member& member, int size);

}  // namespace symm::daemon

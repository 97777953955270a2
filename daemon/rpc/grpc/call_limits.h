// What one uid's gRPC calls may hold in the daemon. These follow from its quotas.
#pragma once

#include <algorithm>

#include "daemon/core/clients/quotas.h"
#include "daemon/rpc/allowance.h"

namespace symm::daemon {

struct CallLimits {
  static constexpr int kRequestBytes = 256 << 10;
  static constexpr const char* kRemedy = "let some finish, or raise symmd's max-ranks";

  explicit CallLimits(const Quotas& quotas)
      : most_calls(std::max<uint64_t>(quotas.connections + (2 * quotas.ranks), 64)) {}

  const uint64_t most_calls;
  const uint64_t most_bytes = most_calls * (16 << 10);
  const Allowance calls{most_calls, "calls under way", kRemedy};
  const Allowance bytes{most_bytes, "bytes of requests and unread replies", kRemedy};
  // For calls that gRPC has not yet shown to the daemon too. They are twice as large, so that a
  // well-formed client meets the clearer refusal first.
  const Allowance streams{2 * most_calls, "HTTP/2 streams", kRemedy};
  const Allowance stream_bytes{2 * most_bytes, "bytes in HTTP/2 streams", kRemedy};
};

}  // namespace symm::daemon

// What one uid's gRPC calls may hold in the daemon. These follow from its quotas.
#pragma once

#include <algorithm>

#include "daemon/core/clients/quotas.h"

namespace symm::daemon {

struct CallLimits {
  static constexpr int kRequestBytes = 256 << 10;
  static constexpr const char* kRemedy = "let some finish, or raise symmd's max-ranks";

  explicit CallLimits(const Quotas& quotas)
      : calls(std::max<uint64_t>(quotas.connections + (2 * quotas.ranks), 64)),
        bytes(calls * (16 << 10)) {}

  uint64_t calls;
  uint64_t bytes;  // Of requests not yet answered, and of replies not yet read.
};

}  // namespace symm::daemon

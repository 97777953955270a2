// What one uid may hold at once.
#pragma once

#include <absl/time/time.h>
#include <sys/types.h>

#include <cstdint>

#include "platform/status.h"
#include "symm/v1/listings.pb.h"

namespace symm::daemon {

struct State;

struct Quotas {
  uint64_t connections = 2048;
  uint64_t groups = 4096;
  uint64_t ranks = 8192;       // Each has a page that the daemon maps.
  uint64_t windows = 262'144;  // A set-up under way counts once for each of its ranks.
  uint64_t descriptors = 16'384;
  uint64_t retained_buffers = 1024;
  uint64_t retained_bytes = uint64_t{4} << 40;
  absl::Duration retained_lifetime = absl::Hours(24);
};

// Names what one of them limits.
using Resource = uint64_t Quotas::*;

// Holds each uid to the quotas. It counts afresh each time, which no path through the state machine
// can get wrong.
class QuotaMeter {
 public:
  QuotaMeter(const Quotas& limits, const State& state) : limits_(limits), state_(state) {}

  // kResourceExhausted, naming the setting, unless the uid may hold `more`.
  absl::Status CheckRoom(uid_t uid, Resource resource, uint64_t more = 1) const;
  v1::Usage UsageOf(uid_t uid) const;
  const Quotas& limits() const { return limits_; }

 private:
  const Quotas limits_;
  const State& state_;
};

v1::Usage AsUsage(const Quotas& quotas);

}  // namespace symm::daemon

#include "daemon/rpc/allowance.h"

namespace symm::daemon {

absl::StatusOr<Charge> Allowance::Take(uid_t uid, uint64_t amount, bool may_overdraw) const {
  MutexLock taking(usage_->mutex);
  uint64_t& held = usage_->held[uid];
  if (!may_overdraw && held + amount > limit_) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "uid %d has %d %s, and %d more would pass its quota of %d; %s", uid, held, noun_,
                 amount, limit_, remedy_);
  }
  held += amount;
  taking.Unlock();
  return Charge(usage_.get(), [usage = usage_, uid, amount](const void*) {
    const MutexLock lock(usage->mutex);
    usage->held[uid] -= amount;
    if (usage->held[uid] == 0) usage->held.erase(uid);
  });
}

}  // namespace symm::daemon

#include "daemon/rpc/allowance.h"

#include <map>

#include "platform/mutex.h"

namespace symm::daemon {

struct Allowance::Usage {
  Mutex mutex;
  std::map<uid_t, uint64_t> held SYMM_GUARDED_BY(mutex);
};

Allowance::Allowance(uint64_t limit, std::string noun, std::string remedy)
    : limit_(limit),
      noun_(std::move(noun)),
      remedy_(std::move(remedy)),
      usage_(std::make_shared<Usage>()) {}

absl::StatusOr<Charge> Allowance::Take(uid_t uid, uint64_t amount) const {
  {
    const MutexLock lock(usage_->mutex);
    uint64_t& held = usage_->held[uid];
    if (held + amount > limit_) {
      return Error(absl::StatusCode::kResourceExhausted,
                   "uid %d has %d %s, and %d more would pass its quota of %d; %s", uid, held, noun_,
                   amount, limit_, remedy_);
    }
    held += amount;
  }
  return Receipt(uid, amount);
}

Charge Allowance::Overdraw(uid_t uid, uint64_t amount) const {
  {
    const MutexLock lock(usage_->mutex);
    usage_->held[uid] += amount;
  }
  return Receipt(uid, amount);
}

Charge Allowance::Receipt(uid_t uid, uint64_t amount) const {
  return {usage_.get(), [usage = usage_, uid, amount](const void*) {
            const MutexLock lock(usage->mutex);
            usage->held[uid] -= amount;
            if (usage->held[uid] == 0) usage->held.erase(uid);
          }};
}

}  // namespace symm::daemon

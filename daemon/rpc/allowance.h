#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>

#include "platform/mutex.h"
#include "platform/status.h"

namespace symm::daemon {

// Gives back what it stands for when its last copy goes, on any thread and at any time.
using Charge = std::shared_ptr<const void>;

// How much of one thing each uid may hold outside the registry. Thread-safe.
class Allowance {
 public:
  // `noun` is a plural, and `remedy` ends the error.
  Allowance(uint64_t limit, std::string noun, std::string remedy)
      : limit_(limit), noun_(std::move(noun)), remedy_(std::move(remedy)) {}

  // kResourceExhausted unless the uid has room, or `may_overdraw`.
  absl::StatusOr<Charge> Take(uid_t uid, uint64_t amount = 1, bool may_overdraw = false) const {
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

 private:
  struct Usage {
    Mutex mutex;
    std::map<uid_t, uint64_t> held SYMM_GUARDED_BY(mutex);
  };

  uint64_t limit_;
  std::string noun_;
  std::string remedy_;
  std::shared_ptr<Usage> usage_ = std::make_shared<Usage>();
};

}  // namespace symm::daemon

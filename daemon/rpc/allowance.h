#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "platform/status.h"

namespace symm::daemon {

// Gives back what it stands for when its last copy goes, on any thread and at any time.
using Charge = std::shared_ptr<const void>;

// How much of one thing each uid may hold outside the registry. Thread-safe.
class Allowance {
 public:
  // `noun` is a plural, and `remedy` ends the error.
  Allowance(uint64_t limit, std::string noun, std::string remedy);

  // kResourceExhausted unless the uid has room.
  absl::StatusOr<Charge> Take(uid_t uid, uint64_t amount = 1) const;
  // For what cannot be refused any more.
  Charge Overdraw(uid_t uid, uint64_t amount) const;

 private:
  struct Usage;

  Charge Receipt(uid_t uid, uint64_t amount) const;

  uint64_t limit_;
  std::string noun_;
  std::string remedy_;
  std::shared_ptr<Usage> usage_;
};

}  // namespace symm::daemon

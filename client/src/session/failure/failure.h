// Puts a kernel's failure into words.
#pragma once

#include <string>

#include "platform/status.h"
#include "proto/abi/fingerprint.h"

namespace symm::client {

// Such as "all_reduce(1024 x float32, sum, push, 2 blocks)".
std::string Describe(const abi::Call& call);

struct GroupStatus {
  absl::Status status;
  int culprit = -1;
};

inline bool HasFailed(const abi::StatusPage& page) {
  return abi::LoadWord(page.failure.cause) != abi::Cause::kNone || abi::LoadWord(page.abort) != 0;
}

// OK if the page shows neither a failure nor an abort.
GroupStatus ReadGroupStatus(const abi::StatusPage& page);
// OK if it shows no rank as lost.
GroupStatus FindLoss(const abi::StatusPage& page);

}  // namespace symm::client

// The ways in which a rank gets into a group. Call each within Cancellation::Run.
#pragma once

#include "client/src/member/member.h"

namespace symm::client {

enum class Regrouping : uint8_t { kShrink, kReplace };

absl::StatusOr<std::shared_ptr<Member>> JoinGroup(const std::shared_ptr<Session>& session,
                                                  const JoinOptions& options);
// Null for kNoColor. The name, rank and size in `options` are ignored.
absl::StatusOr<std::shared_ptr<Member>> SplitGroup(const Member& parent, uint64_t number, int color,
                                                   int key, const JoinOptions& options);
// The same rank in the next generation.
absl::StatusOr<std::shared_ptr<Member>> Regroup(Member& old, Regrouping how,
                                                std::span<const int> exclude, uint64_t timeout_ms);

}  // namespace symm::client

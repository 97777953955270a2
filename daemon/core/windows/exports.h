#pragma once

#include <map>
#include <vector>

#include "daemon/core/outbox.h"
#include "symm/v1/exports.pb.h"

namespace symm::daemon {

// Passes each rank's latest state of exports to the other ranks of one group. The requests have
// been validated.
class Exports {
 public:
  using Descriptors = std::map<uint64_t, HeldFd>;  // By ID.

  // Keeps the reply until there is news for that rank.
  void Exchange(const v1::ExportsRequest& request, Descriptors descriptors,
                Reply<v1::ExportsReply> reply, Outbox& outbox);
  // A copy.
  absl::StatusOr<UniqueFd> Fetch(int owner, uint64_t id) const;
  // Answers every rank that waits, so that it looks at its status page.
  void Interrupt(Outbox& outbox);
  // For a rank that has gone, and has been answered.
  void Forget(int rank) { ranks_.erase(rank); }

  // In windows, for the quota: what it holds, and how much more it would after that request.
  size_t Weight() const;
  size_t Growth(const v1::ExportsRequest& request) const;
  size_t CountDescriptors() const;
  // Without what the group knows: its name, its uid, and whether all its ranks have mapped one.
  std::vector<v1::ExportInfo> List() const;

 private:
  struct Rank {
    v1::ExportState state;
    Descriptors descriptors;
    size_t weight = 0;
    uint64_t changed_in = 0;  // A version.
    uint64_t sequence = 0;
    uint64_t seen = 0;
    Reply<v1::ExportsReply> reply;
  };

  v1::ExportsReply NewsFor(int rank) const;

  std::map<int, Rank> ranks_;  // Those that have asked.
  uint64_t version_ = 0;
};

}  // namespace symm::daemon

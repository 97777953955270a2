#include "client/src/session/memory/persistent.h"

namespace symm::client {
namespace {

absl::Status StillLive(const Device& device, uint64_t id) {
  return Invalid("persistent ID %d is live on %s: free its buffer first", id, device.Label());
}

}  // namespace

absl::StatusOr<Claim> PersistentAllocations::Take(const Device& device, uint64_t id, uint64_t bytes,
                                                  Placement placement, Allocate allocate) {
  const MutexLock lock(mutex_);
  auto found = entries_.find({device.ordinal, id});
  if (found == entries_.end()) {
    SYMM_ASSIGN_OR_RETURN(auto allocation, allocate());
    found = entries_.emplace(std::pair(device.ordinal, id), Entry{std::move(allocation), placement})
                .first;
  }
  Entry& entry = found->second;
  if (!entry.token.expired()) return StillLive(device, id);
  if (entry.allocation->bytes != bytes) {
    return Invalid("persistent ID %d has %d bytes, not %d: pass that size, or drop the ID", id,
                   entry.allocation->bytes, bytes);
  }
  if (entry.placement != placement) {
    return Invalid("persistent ID %d was allocated with other flags: pass those, or drop the ID",
                   id);
  }
  Claim claim{entry.allocation, std::make_shared<char>()};
  entry.token = claim.token;
  return claim;
}

absl::StatusOr<std::shared_ptr<const Allocation>> PersistentAllocations::Drop(const Device& device,
                                                                              uint64_t id) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find({device.ordinal, id});
  if (found == entries_.end()) {
    return Invalid("this client has no persistent ID %d on %s", id, device.Label());
  }
  if (!found->second.token.expired()) return StillLive(device, id);
  return std::move(entries_.extract(found).mapped().allocation);
}

}  // namespace symm::client

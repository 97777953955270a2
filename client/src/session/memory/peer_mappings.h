#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "client/src/session/connection/daemon_stub.h"
#include "client/src/session/memory/pool.h"
#include "platform/mutex.h"

namespace symm::client {

// Which segments a client has mapped, its own among them, so that none is imported twice. It keeps
// none alive. Thread-safe.
class PeerMappings {
 public:
  using Mappings = std::vector<std::shared_ptr<Mapping>>;

  explicit PeerMappings(uint64_t own_instance) : own_instance_(own_instance) {}

  void RememberOwn(const Segment& segment);

  // Maps every region on offer for `device`. `fetch` names the rendezvous and the rank, and `own`
  // has that rank's regions. The result is indexed by rank * kRegionsPerOffer + region.
  absl::StatusOr<Mappings> MapOffers(DaemonStub& stub, Device& device,
                                     const v1::RendezvousReply& offers,
                                     const v1::ChannelRequest::Fetch& fetch, const Mappings& own);

 private:
  using SegmentKey = std::pair<uint64_t, uint64_t>;  // The owner's instance, and its ID there.
  struct Wanted;

  absl::Status Import(DaemonStub& stub, Device& device, std::span<const Wanted> batch,
                      v1::ChannelRequest::Fetch fetch, Mappings& mappings);
  std::shared_ptr<Mapping> Recall(const SegmentKey& key);
  void Remember(const SegmentKey& key, const std::shared_ptr<Mapping>& mapping);

  const uint64_t own_instance_;
  Mutex import_mutex_;  // So that two of our ranks never import the same segment.
  Mutex mutex_;
  std::map<SegmentKey, std::weak_ptr<Mapping>> known_ SYMM_GUARDED_BY(mutex_);
  size_t prune_at_ SYMM_GUARDED_BY(mutex_) = 64;
};

}  // namespace symm::client

#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "client/src/session/connection.h"
#include "client/src/session/discovery.h"
#include "client/src/session/janitor.h"
#include "client/src/session/pool.h"

namespace symm::client {

// What a client's ranks share: the connection, its memory, and its mappings of peers' segments.
// Thread-safe.
class Session {
 public:
  static absl::StatusOr<std::shared_ptr<Session>> Open(const DaemonChoice& choice);

  Connection& connection() { return *connection_; }
  Janitor& janitor() { return janitor_; }

  absl::StatusOr<std::shared_ptr<const Allocation>> Allocate(Device& device, uint64_t bytes,
                                                             bool own_segment);

  // Maps every region on offer for `device`, importing only segments that this process lacks.
  // `fetch` names the rendezvous. The result is indexed by rank * kRegionsPerOffer + region.
  absl::StatusOr<std::vector<std::shared_ptr<Mapping>>> MapOffers(Device& device,
                                                                  const v1::RendezvousReply& offers,
                                                                  v1::ChannelRequest::Fetch fetch);

 private:
  using SegmentKey = std::pair<uint64_t, uint64_t>;  // The owning client, and its ID there.

  explicit Session(std::unique_ptr<Connection> connection)
      : connection_(std::move(connection)), janitor_(*connection_) {}

  std::shared_ptr<Mapping> Recall(const SegmentKey& key);
  void Remember(const SegmentKey& key, const std::shared_ptr<Mapping>& mapping);

  const std::unique_ptr<Connection> connection_;
  std::mutex import_mutex_;  // So that two of our ranks never import the same segment.
  std::mutex mutex_;         // Guards the next three.
  std::map<int, std::shared_ptr<Pool>> pools_;
  std::map<SegmentKey, std::weak_ptr<Mapping>> mappings_;
  size_t prune_at_ = 64;
  Janitor janitor_;
};

}  // namespace symm::client

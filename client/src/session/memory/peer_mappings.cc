#include "client/src/session/memory/peer_mappings.h"

#include <algorithm>

#include "proto/rules.h"

namespace symm::client {

// One region of one rank's offer.
struct PeerMappings::Wanted {
  Wanted(const v1::RendezvousReply& offers, size_t at)
      : index(at),
        rank(static_cast<int>(at / kRegionsPerOffer)),
        part(static_cast<int>(at % kRegionsPerOffer)),
        region(&offers.offers(rank).regions(part)),
        kind(KindOf(offers.offers(rank), part)),
        key(offers.offers(rank).instance(), region->segment_id()) {}

  size_t index;
  int rank;
  int part;
  const v1::Region* region;
  v1::HandleKind kind;
  SegmentKey key;
};

void PeerMappings::RememberOwn(const Segment& segment) {
  Remember({own_instance_, segment.id}, segment.mapping);
}

std::shared_ptr<Mapping> PeerMappings::Recall(const SegmentKey& key) {
  const MutexLock lock(mutex_);
  const auto found = known_.find(key);
  return found == known_.end() ? nullptr : found->second.lock();
}

void PeerMappings::Remember(const SegmentKey& key, const std::shared_ptr<Mapping>& mapping) {
  const MutexLock lock(mutex_);
  known_[key] = mapping;
  if (known_.size() >= prune_at_) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    prune_at_ = (2 * known_.size()) + 64;
  }
}

absl::Status PeerMappings::Import(DaemonStub& stub, Device& device, std::span<const Wanted> batch,
                                  v1::ChannelRequest::Fetch fetch, Mappings& mappings) {
  for (const Wanted& wanted : batch) {
    if (!IsDescriptor(wanted.kind)) continue;
    v1::ChannelRequest::Fetch::Item& item = *fetch.add_items();
    item.set_rank(wanted.rank);
    item.set_region(wanted.part);
  }
  std::vector<UniqueFd> descriptors;
  if (!fetch.items().empty()) {
    SYMM_ASSIGN_OR_RETURN(descriptors, stub.Fetch(fetch));
  }
  auto descriptor = descriptors.begin();
  for (const Wanted& wanted : batch) {
    ShareableHandle handle{.value = wanted.region->handle()};
    if (IsDescriptor(wanted.kind)) handle.descriptor = std::move(*descriptor++);
    auto mapping = device.memory->Import(static_cast<HandleKind>(wanted.kind), handle,
                                         wanted.region->segment_bytes());
    SYMM_RETURN_IF_ERROR(
        Annotate(mapping.status(),
                 absl::StrFormat("map the memory of rank %d on %s", wanted.rank, device.Label())));
    mappings[wanted.index] = *std::move(mapping);
    // A legacy IPC mapping serves only the GPU that opened it, and the back end keeps track of it.
    if (wanted.kind != v1::HANDLE_KIND_LEGACY_IPC) Remember(wanted.key, mappings[wanted.index]);
  }
  return absl::OkStatus();
}

absl::StatusOr<PeerMappings::Mappings> PeerMappings::MapOffers(
    DaemonStub& stub, Device& device, const v1::RendezvousReply& offers,
    const v1::ChannelRequest::Fetch& fetch, const Mappings& own) {
  const MutexLock lock(import_mutex_);
  Mappings mappings(size_t{kRegionsPerOffer} * offers.offers_size());
  std::vector<Wanted> lacking;
  std::map<SegmentKey, size_t> first_index;
  for (size_t index = 0; index < mappings.size(); ++index) {
    const Wanted wanted(offers, index);
    mappings[index] = wanted.rank == fetch.rank() ? own[wanted.part] : Recall(wanted.key);
    if (mappings[index] == nullptr && first_index.emplace(wanted.key, index).second) {
      lacking.push_back(wanted);
    }
  }

  for (std::span<const Wanted> rest = lacking; !rest.empty();) {
    const size_t count = std::min(rest.size(), kMaxPacketDescriptors);
    SYMM_RETURN_IF_ERROR(Import(stub, device, rest.first(count), fetch, mappings));
    rest = rest.subspan(count);
  }

  for (size_t index = 0; index < mappings.size(); ++index) {
    const Wanted wanted(offers, index);
    if (mappings[index] == nullptr) mappings[index] = mappings[first_index.at(wanted.key)];
    if (mappings[index]->bytes() != wanted.region->segment_bytes()) {
      return absl::InternalError("a peer offered one segment with two sizes");
    }
    SYMM_RETURN_IF_ERROR(device.memory->Grant(*mappings[index]));
  }
  return mappings;
}

}  // namespace symm::client

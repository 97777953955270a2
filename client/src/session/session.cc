#include "client/src/session/session.h"

#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {

absl::StatusOr<std::shared_ptr<Session>> Session::Open(const DaemonChoice& choice) {
  SYMM_ASSIGN_OR_RETURN(std::unique_ptr<Connection> connection, ConnectToDaemon(choice));
  return std::shared_ptr<Session>(new Session(std::move(connection)));
}

absl::StatusOr<std::shared_ptr<const Allocation>> Session::Allocate(Device& device, uint64_t bytes,
                                                                    bool own_segment) {
  janitor_.Sweep();
  std::shared_ptr<Pool> pool;
  {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Pool>& known = pools_[device.ordinal];
    if (known == nullptr) known = std::make_shared<Pool>(device);
    pool = known;
  }
  SYMM_ASSIGN_OR_RETURN(auto allocation, pool->Allocate(bytes, own_segment));
  Remember({connection_->client_id(), allocation->segment.id}, allocation->segment.mapping);
  return allocation;
}

std::shared_ptr<Mapping> Session::Recall(const SegmentKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = mappings_.find(key);
  return found == mappings_.end() ? nullptr : found->second.lock();
}

void Session::Remember(const SegmentKey& key, const std::shared_ptr<Mapping>& mapping) {
  const std::scoped_lock lock(mutex_);
  mappings_[key] = mapping;
  if (mappings_.size() >= prune_at_) {
    std::erase_if(mappings_, [](const auto& entry) { return entry.second.expired(); });
    prune_at_ = (2 * mappings_.size()) + 64;
  }
}

absl::StatusOr<std::vector<std::shared_ptr<Mapping>>> Session::MapOffers(
    Device& device, const v1::RendezvousReply& offers, v1::ChannelRequest::Fetch fetch) {
  const auto region_of = [&](size_t index) -> const v1::Region& {
    return offers.offers(static_cast<int>(index / kRegionsPerOffer))
        .regions(static_cast<int>(index % kRegionsPerOffer));
  };
  const auto key_of = [&](size_t index) {
    return SegmentKey(offers.offers(static_cast<int>(index / kRegionsPerOffer)).client_id(),
                      region_of(index).segment_id());
  };

  const std::scoped_lock lock(import_mutex_);
  std::vector<std::shared_ptr<Mapping>> mappings(size_t{kRegionsPerOffer} * offers.offers_size());
  std::map<SegmentKey, size_t> lacking;
  for (size_t index = 0; index < mappings.size(); ++index) {
    mappings[index] = Recall(key_of(index));
    if (mappings[index] == nullptr) lacking.emplace(key_of(index), index);
  }

  for (auto next = lacking.begin(); next != lacking.end();) {
    auto entry = next;
    fetch.clear_items();
    for (; next != lacking.end() && std::cmp_less(fetch.items_size(), kMaxPacketDescriptors);
         ++next) {
      v1::ChannelRequest::Fetch::Item& item = *fetch.add_items();
      item.set_rank(static_cast<uint32_t>(next->second / kRegionsPerOffer));
      item.set_region(next->second % kRegionsPerOffer);
    }
    SYMM_ASSIGN_OR_RETURN(const std::vector<UniqueFd> descriptors, connection_->Fetch(fetch));
    for (const UniqueFd& descriptor : descriptors) {
      const auto [key, index] = *entry++;
      auto mapping = device.memory->Import(descriptor.get(), region_of(index).segment_bytes());
      SYMM_RETURN_IF_ERROR(
          Annotate(mapping.status(), absl::StrFormat("map the memory of rank %d on %s",
                                                     index / kRegionsPerOffer, device.Label())));
      mappings[index] = *std::move(mapping);
      Remember(key, mappings[index]);
    }
  }

  for (size_t index = 0; index < mappings.size(); ++index) {
    if (mappings[index] == nullptr) mappings[index] = mappings[lacking.at(key_of(index))];
    if (mappings[index]->bytes() != region_of(index).segment_bytes()) {
      return absl::InternalError("a peer offered one segment with two sizes");
    }
    SYMM_RETURN_IF_ERROR(device.memory->Grant(*mappings[index]));
  }
  return mappings;
}

}  // namespace symm::client

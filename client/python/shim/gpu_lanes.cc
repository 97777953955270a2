#include "client/python/shim/gpu_lanes.h"

#include "client/python/shim/segments.h"

namespace symm::shim {
namespace {

// A rank may have transfers under way with several peers at once.
constexpr uint32_t kPairBlocks = 8;

}  // namespace

GpuLanes::GpuLanes(DomainPtr domain, Team team, const Settings& settings, milliseconds timeout)
    : domain_(std::move(domain)), team_(std::move(team)), settings_(settings), timeout_(timeout) {}

GpuLanes::Lane GpuLanes::Join(c10::Device device, int peer) {
  const auto find = [&] {
    const c10::Device used = this->device().value_or(device);
    TORCH_CHECK_VALUE(used == device, "symm: this rank of the process group uses ", used,
                      ": move the tensor there from ", device);
    return Find(peer);
  };
  if (auto lane = find()) return *std::move(lane);
  const WithoutGil released;
  const std::scoped_lock joining(joining_);
  if (auto lane = find()) return *std::move(lane);

  DeclareSegments();
  const int rank = team_.rank();
  GroupOptions options = settings_.ForGroup(rank, team_.size(), OrdinalOf(device), timeout_);
  std::string purpose = "cuda";
  if (peer != kEveryRank) {
    purpose = c10::str("cuda-", std::min(rank, peer), "-", std::max(rank, peer));
    options.rank = rank < peer ? 0 : 1;
    options.size = 2;
    if (options.max_blocks == 0 || options.max_blocks > kPairBlocks)
      options.max_blocks = kPairBlocks;
    options.flags |= SYMM_GROUP_NO_MULTICAST;
  }
  const Lane lane{team_.Join(*domain_, purpose, options, peer), SideStream(device)};
  const std::scoped_lock lock(mutex_);
  return lanes_.emplace(peer, lane).first->second;
}

std::optional<GpuLanes::Lane> GpuLanes::Find(int peer) {
  const std::scoped_lock lock(mutex_);
  const auto found = lanes_.find(peer);
  return found == lanes_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<GpuLanes::Lane> GpuLanes::All() {
  const std::scoped_lock lock(mutex_);
  std::vector<Lane> lanes;
  lanes.reserve(lanes_.size());
  for (const auto& [peer, lane] : lanes_) lanes.push_back(lane);
  return lanes;
}

std::optional<c10::Device> GpuLanes::device() {
  const std::scoped_lock lock(mutex_);
  return lanes_.empty() ? std::nullopt : std::optional(lanes_.begin()->second.side.device());
}

void GpuLanes::SetTimeout(milliseconds timeout) {
  timeout_ = timeout;
  for (const Lane& lane : All()) lane.group->SetTimeout(timeout);
}

}  // namespace symm::shim

#include "client/python/shim/process_group/gpu_groups.h"

#include "client/python/shim/runtime/segments.h"

namespace symm::shim {
namespace {

// A rank may have transfers under way with several peers at once.
constexpr uint32_t kPairBlocks = 8;

}  // namespace

GpuGroups::GpuGroups(DomainPtr domain, Bootstrap bootstrap, const Settings& settings,
                     milliseconds timeout)
    : domain_(std::move(domain)),
      bootstrap_(std::move(bootstrap)),
      settings_(settings),
      timeout_(timeout) {}

GpuGroup GpuGroups::Join(c10::Device device, int peer) {
  const auto find = [&] {
    const c10::Device used = this->device().value_or(device);
    TORCH_CHECK_VALUE(used == device, "symm: this rank of the process group uses ", used,
                      ": move the tensor there from ", device);
    return Find(peer);
  };
  if (auto joined = find()) return *std::move(joined);
  const WithoutGil released;
  const std::scoped_lock joining(joining_);
  if (auto joined = find()) return *std::move(joined);

  DeclareSegments();
  const int rank = bootstrap_.rank;
  GroupOptions options = settings_.ForGroup(rank, bootstrap_.size, OrdinalOf(device), timeout_);
  std::string purpose = "cuda";
  if (peer != kEveryRank) {
    purpose = c10::str("cuda-", std::min(rank, peer), "-", std::max(rank, peer));
    options.rank = rank < peer ? 0 : 1;
    options.size = 2;
    if (options.max_blocks == 0 || options.max_blocks > kPairBlocks)
      options.max_blocks = kPairBlocks;
    options.flags |= SYMM_GROUP_NO_MULTICAST;
  }
  const GpuGroup joined{bootstrap_.Join(*domain_, purpose, options, peer), SideStream(device)};
  const MutexLock lock(mutex_);
  return groups_.emplace(peer, joined).first->second;
}

std::optional<GpuGroup> GpuGroups::Find(int peer) {
  const MutexLock lock(mutex_);
  const auto found = groups_.find(peer);
  return found == groups_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<GpuGroup> GpuGroups::All() {
  const MutexLock lock(mutex_);
  std::vector<GpuGroup> all;
  all.reserve(groups_.size());
  for (const auto& [peer, joined] : groups_) all.push_back(joined);
  return all;
}

std::optional<c10::Device> GpuGroups::device() {
  const MutexLock lock(mutex_);
  return groups_.empty() ? std::nullopt : std::optional(groups_.begin()->second.side.device());
}

void GpuGroups::SetTimeout(milliseconds timeout) {
  timeout_ = timeout;
  for (const GpuGroup& joined : All()) joined.group->SetTimeout(timeout);
}

}  // namespace symm::shim

#include "client/python/shim/memory_group.h"

#include <map>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>

#include "client/python/shim/work.h"

namespace symm::shim {
namespace {

using ProcessGroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

struct Known {
  std::shared_ptr<MemoryGroup> group;
  std::optional<c10::weak_intrusive_ptr<c10d::ProcessGroup>> origin;
  int incarnations = 0;

  bool IsOf(const ProcessGroupPtr& candidate) const {
    return origin.has_value() && origin->_unsafe_get_target() == candidate.get();
  }
};

struct KnownGroups {
  std::mutex joining;
  std::mutex mutex;  // Guards the map.
  std::map<std::pair<std::string, int>, Known> by_name_and_device;
};

KnownGroups& AllKnown() {
  static auto* const known = new KnownGroups;
  return *known;
}

ProcessGroupPtr FindProcessGroup(const std::string& name) {
  try {
    return c10d::resolve_process_group(name);
  } catch (const c10::Error&) {
    return nullptr;
  }
}

c10d::symmetric_memory::GroupInfo InfoOf(const std::string& name, const ProcessGroupPtr& origin) {
  if (origin != nullptr) return {origin->getRank(), origin->getSize(), origin->getStore()};
  try {
    return c10d::symmetric_memory::get_group_info(name);
  } catch (const c10::Error&) {
    C10_THROW_ERROR(ValueError,
                    c10::str("symm: no process group is named \"", name,
                             "\": call init_process_group, and pass a group or its group_name"));
  }
}

// Zero, for symm's default, if torch does not say.
milliseconds TimeoutOf(const ProcessGroupPtr& origin, c10::Device device) {
  if (origin == nullptr) return {};
  for (const c10::DeviceType type : {device.type(), c10::kCPU, c10::kCUDA}) {
    try {
      return UsableTimeout(origin->getBackend(type)->getBackendOptions()->timeout);
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): it has no such backend.
    }
  }
  return {};
}

std::string GlobalRankKey(int rank) { return c10::str("symm/global-rank/", rank); }

}  // namespace

std::shared_ptr<MemoryGroup> MemoryGroup::Of(const std::string& name, c10::Device device) {
  RefuseIfInert();
  const ProcessGroupPtr origin = FindProcessGroup(name);
  const std::pair key(name, OrdinalOf(device));
  KnownGroups& all = AllKnown();
  const auto find = [&]() -> std::shared_ptr<MemoryGroup> {
    const std::scoped_lock lock(all.mutex);
    const Known& known = all.by_name_and_device[key];
    return origin == nullptr || known.IsOf(origin) ? known.group : nullptr;
  };
  if (auto group = find()) return group;
  const WithoutGil released;
  const std::scoped_lock joining(all.joining);
  if (auto group = find()) return group;

  const auto info = InfoOf(name, origin);
  std::unique_lock lock(all.mutex);
  // Old handles may keep an earlier group of this name alive.
  const int incarnation = all.by_name_and_device[key].incarnations;
  std::vector<std::shared_ptr<MemoryGroup>> orphans;
  for (auto& [other, known] : all.by_name_and_device) {
    if (other == key || (known.origin && known.origin->expired()))
      orphans.push_back(std::move(known.group));
  }
  lock.unlock();
  orphans.clear();
  const std::string purpose =
      c10::str(device.type(), "-memory", incarnation > 0 ? c10::str("-", incarnation) : "");
  const auto group =
      std::make_shared<MemoryGroup>(name, device, info.store, info.rank, info.world_size, purpose);
  CloseAtExit(group);
  lock.lock();
  Known& known = all.by_name_and_device[key] = {group, std::nullopt, incarnation + 1};
  if (origin != nullptr) known.origin.emplace(origin);
  return group;
}

std::vector<std::shared_ptr<MemoryGroup>> MemoryGroup::Joined(const std::string& name) {
  std::vector<std::shared_ptr<MemoryGroup>> groups;
  if (Inert()) return groups;
  const std::scoped_lock lock(AllKnown().mutex);
  for (const auto& [key, known] : AllKnown().by_name_and_device) {
    if (key.first == name && known.group != nullptr && known.IsOf(FindProcessGroup(name)))
      groups.push_back(known.group);
  }
  return groups;
}

MemoryGroup::MemoryGroup(std::string name, c10::Device device,
                         c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                         const std::string& purpose)
    : name_(std::move(name)),
      device_(device),
      store_(std::move(store)),
      team_(*store_, name_, rank, size) {
  const milliseconds timeout = TimeoutOf(FindProcessGroup(name_), device);
  TORCH_CHECK_WITH(DistBackendError,
                   !Layout::Exchange(*store_, name_, rank, size, timeout).spans_nodes() ||
                       (device.is_cuda() && ProcessClient().info().across_nodes != 0),
                   "symm: group ", name_,
                   " spans nodes, where symmetric memory needs GPUs on one NVLink fabric, daemons "
                   "joined by etcd, and SYMM_JOB_KEY; without those, use a subgroup within a node");
  const ProcessGroupPtr world = FindProcessGroup("0");
  store_->set(GlobalRankKey(rank), std::to_string(world != nullptr ? world->getRank() : rank));
  GroupOptions options{
      .name = {}, .rank = rank, .size = size, .device = OrdinalOf(device), .timeout = timeout};
  if (MulticastDisabled()) options.flags |= SYMM_GROUP_NO_MULTICAST;
  if (device.is_cuda() && EnvironmentFlag("SYMM_TORCH_TRAP"))
    options.flags |= SYMM_GROUP_TRAP_ON_FAILURE;
  group_ = Translated([&] { return team_.Join(purpose, options); });
}

std::vector<int> MemoryGroup::GlobalRanks() const {
  std::vector<int> ranks(size());
  for (int rank = 0; rank < size(); ++rank)
    ranks[rank] = std::stoi(store_->get_to_str(GlobalRankKey(rank)));
  return ranks;
}

c10::Stream MemoryGroup::side_stream() {
  std::call_once(has_side_stream_, [&] { side_stream_ = SideStream(device_); });
  return side_stream_.value();  // NOLINT(bugprone-unchecked-optional-access): set just above.
}

bool MulticastDisabled() { return EnvironmentFlag("TORCH_SYMM_MEM_DISABLE_MULTICAST"); }

}  // namespace symm::shim

#include "client/python/shim/symmetric_memory/memory_group.h"

#include <map>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>

#include "client/python/shim/failure/pending_work.h"
#include "client/python/shim/failure/teardown.h"
#include "client/python/shim/runtime/segments.h"
#include "client/python/shim/symmetric_memory/allocator.h"
#include "platform/mutex.h"

namespace symm::shim {
namespace {

using ProcessGroupPtr = c10::intrusive_ptr<c10d::ProcessGroup>;

struct Known {
  std::shared_ptr<MemoryGroup> group;
  // None for a name that only symmetric memory knows.
  std::optional<c10::weak_intrusive_ptr<c10d::ProcessGroup>> origin;

  bool IsOf(const ProcessGroupPtr& candidate) const {
    return origin.has_value() ? origin->_unsafe_get_target() == candidate.get()
                              : candidate == nullptr;
  }
};

struct KnownGroups {
  std::recursive_mutex joining;  // A signal handler may run during a join.
  Mutex mutex;
  std::map<std::pair<std::string, int>, Known> by_name_and_device SYMM_GUARDED_BY(mutex);
};

KnownGroups& AllKnown() {
  static auto* const known = new KnownGroups;
  return *known;
}

// Not under a lock, since dropping a process group closes it.
std::vector<Known> CopyOfKnown() {
  std::vector<Known> copy;
  if (Inert()) return copy;
  KnownGroups& all = AllKnown();
  const MutexLock lock(all.mutex);
  for (const auto& [key, known] : all.by_name_and_device) copy.push_back(known);
  return copy;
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

// Those of its backend "symm", if it has one. Otherwise they have no domain, and the timeout of the
// device's backend: zero, for symm's default, if torch does not say.
Options OptionsOf(const ProcessGroupPtr& origin, c10::DeviceType device) {
  Options found;
  found.timeout = {};
  if (origin == nullptr) return found;
  for (const c10::DeviceType type : {device, c10::kCPU, c10::kCUDA}) {
    if (std::ranges::count(origin->getDeviceTypes(), type, &c10::Device::type) == 0) continue;
    try {
      const auto options = origin->getBackend(type)->getBackendOptions();
      if (const auto* ours = dynamic_cast<const Options*>(options.get())) return *ours;
      if (found.timeout.count() == 0) found.timeout = UsableTimeout(options->timeout);
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): that backend has no options.
    }
  }
  return found;
}

std::string GlobalRankKey(int rank) { return c10::str("symm/global-rank/", rank); }

}  // namespace

std::shared_ptr<MemoryGroup> MemoryGroup::Of(const std::string& name, c10::Device device) {
  RefuseIfInert();
  const ProcessGroupPtr origin = FindProcessGroup(name);
  const std::pair key(name, OrdinalOf(device));
  KnownGroups& all = AllKnown();
  const auto find = [&]() -> std::shared_ptr<MemoryGroup> {
    const MutexLock lock(all.mutex);
    const auto known = all.by_name_and_device.find(key);
    return known != all.by_name_and_device.end() && known->second.IsOf(origin) ? known->second.group
                                                                               : nullptr;
  };
  if (auto group = find()) return group;
  const WithoutGil released;
  const std::scoped_lock joining(all.joining);
  if (auto group = find()) return group;

  for (const auto& orphan : Orphans()) Discard(orphan->domain(), /*keeps_holds=*/true);
  const auto info = InfoOf(name, origin);
  Options options = OptionsOf(origin, device.type());
  options.Validate();
  options.domain = FindDomain(name);
  if (options.domain == nullptr) options.domain = std::make_shared<FailureDomain>(name, info.rank);
  const auto group = options.domain->Run([&] {
    return std::make_shared<MemoryGroup>(name, device, info.store, info.rank, info.world_size,
                                         options);
  });
  Register(options.domain, group);
  const MutexLock lock(all.mutex);
  Known& known = all.by_name_and_device[key] = {group, std::nullopt};
  if (origin != nullptr) known.origin.emplace(origin);
  return group;
}

std::vector<std::shared_ptr<MemoryGroup>> MemoryGroup::Joined(const std::string& name) {
  std::vector<std::shared_ptr<MemoryGroup>> groups;
  for (const Known& known : CopyOfKnown()) {
    if (known.group->name() == name && known.IsOf(FindProcessGroup(name)))
      groups.push_back(known.group);
  }
  return groups;
}

std::vector<std::shared_ptr<MemoryGroup>> MemoryGroup::Orphans() {
  std::vector<std::shared_ptr<MemoryGroup>> groups;
  for (const Known& known : CopyOfKnown()) {
    if (!known.IsOf(FindProcessGroup(known.group->name()))) groups.push_back(known.group);
  }
  return groups;
}

MemoryGroup::MemoryGroup(std::string name, c10::Device device,
                         c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                         const Options& options)
    : name_(std::move(name)),
      device_(device),
      store_(std::move(store)),
      rank_(rank),
      size_(size),
      domain_(options.domain),
      timeout_(
          UsableTimeout(options.timeout.count() != 0 ? options.timeout : store_->getTimeout())) {
  const NodeLayout layout = NodeLayout::Exchange(*store_, *domain_, name_, rank, size, timeout_);
  TORCH_CHECK_WITH(
      DistBackendError,
      !layout.spans_nodes() || (device.is_cuda() && ProcessClient().info().across_nodes != 0),
      "symm: group ", name_,
      " spans nodes, where symmetric memory needs GPUs on one NVLink fabric, daemons "
      "joined by etcd, and SYMM_JOB_KEY; without those, use a subgroup within a node");
  const ProcessGroupPtr world = FindProcessGroup("0");
  store_->set(GlobalRankKey(rank), std::to_string(world != nullptr ? world->getRank() : rank));
  GroupOptions joining = options.ForGroup(
      rank, size, OrdinalOf(device), options.timeout.count() != 0 ? timeout() : milliseconds());
  if (MulticastDisabled()) joining.flags |= SYMM_GROUP_NO_MULTICAST;
  if (device.is_cuda()) DeclareSegments();
  group_ = Bootstrap::OfAllRanks(name_, layout)
               .Join(*domain_, c10::str(device.type(), "-memory"), joining);
  if (device.is_cuda()) return;
  std::shared_ptr<RankProgress> progress;
  domain_->Block([&] { progress = Own(new RankProgress(*group_)); });
  progress_ = std::move(progress);
}

void MemoryGroup::SetTimeout(milliseconds timeout) {
  timeout_ = timeout;
  Translated([&] { group_->SetTimeout(timeout); });
}

std::vector<int> MemoryGroup::GlobalRanks() const {
  std::vector<int> ranks(size());
  for (int rank = 0; rank < size(); ++rank)
    ranks[rank] = std::stoi(store_->get_to_str(GlobalRankKey(rank)));
  return ranks;
}

c10::Stream MemoryGroup::side_stream() {
  const MutexLock lock(mutex_);
  if (!side_stream_.has_value()) side_stream_ = SideStream(device_);
  return *side_stream_;
}

void MemoryGroup::Launch(c10::function_ref<void(symm_stream_t)> launch) const {
  RefuseIfInert();
  if (device_.is_cpu()) return domain_->Block([&] { launch(nullptr); });
  domain_->Run([&] { launch(CurrentHandle(device_)); });
}

// As in HostQueue, a call that cannot block long is spared the way through another thread.
void MemoryGroup::LaunchCollective(c10::function_ref<void(symm_stream_t)> launch) {
  if (device_.is_cuda()) return Launch(launch);
  RefuseIfInert();
  const WithoutGil released;
  MutexLock lock(mutex_);
  const std::shared_ptr<RankProgress> progress = progress_;
  lock.Unlock();
  constexpr RankProgress::Kind kKind = RankProgress::kCollective;
  if (progress == nullptr || !progress->StartsEverywhere(kKind, progress->Issue(kKind)))
    return Launch(launch);
  domain_->Run([&] { launch(nullptr); });
}

std::vector<Condition> MemoryGroup::Mark() {
  std::vector<Condition> marks{MarkGroup(group_)};
  const MutexLock lock(mutex_);
  if (side_stream_.has_value()) marks.push_back(MarkStream(*side_stream_));
  return marks;
}

std::optional<c10::Device> MemoryGroup::gpu() {
  return device_.is_cuda() ? std::optional(device_) : std::nullopt;
}

// A window that the program still has a handle or a view of stays mapped until that goes.
void MemoryGroup::Close(bool /*orderly*/) {
  {
    KnownGroups& all = AllKnown();
    const MutexLock lock(all.mutex);
    std::erase_if(all.by_name_and_device,
                  [&](const auto& entry) { return entry.second.group.get() == this; });
  }
  workspace_.Free();
  stand_in_.Free();
  ForgetWindows(*this);
  const MutexLock lock(mutex_);
  progress_.reset();
}

DomainPtr FindDomain(const std::string& name) {
  if (DomainPtr domain = OptionsOf(FindProcessGroup(name), c10::kCPU).domain) return domain;
  const auto groups = MemoryGroup::Joined(name);
  return groups.empty() ? nullptr : groups.front()->domain();
}

bool MulticastDisabled() { return EnvironmentFlag("TORCH_SYMM_MEM_DISABLE_MULTICAST"); }

}  // namespace symm::shim

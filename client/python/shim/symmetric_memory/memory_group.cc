#include "client/python/shim/symmetric_memory/memory_group.h"

#include "client/python/shim/failure/pending_work.h"
#include "client/python/shim/runtime/segments.h"
#include "client/python/shim/symmetric_memory/allocator.h"
#include "client/python/shim/symmetric_memory/known_groups.h"

namespace symm::shim {
namespace {

std::string GlobalRankKey(int rank) { return c10::str("symm/global-rank/", rank); }

}  // namespace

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
  const auto world = FindProcessGroup("0");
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
  ForgetMemoryGroup(*this);
  workspace_.Free();
  stand_in_.Free();
  ForgetWindows(*this);
  const MutexLock lock(mutex_);
  progress_.reset();
}

bool MulticastDisabled() { return EnvironmentFlag("TORCH_SYMM_MEM_DISABLE_MULTICAST"); }

}  // namespace symm::shim

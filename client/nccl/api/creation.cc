// The entry points that make communicators.

#include <absl/strings/str_join.h>

#include <set>

#include "client/nccl/api/entries.h"
#include "client/nccl/communicator/process.h"
#include "client/nccl/communicator/unique_id.h"
#include "client/nccl/launch/batch.h"
#include "platform/environment.h"

namespace symm::nccl {
namespace {

// Ranks that have met at an address move to a group of their own, which frees it for the next.
Group LeaveAddress(Group group) {
  return IsAddress(group.info().name) && group.info().previous_ranks[0] < 0 ? group.Split(0, 0)
                                                                            : std::move(group);
}

// `start` gives the pending group. The parent, if there is one, decides whether the call blocks.
NcclResult Create(void** made, int device, const Config& config,
                  const std::shared_ptr<Communicator>& parent,
                  std::function<PendingGroup()> start) {
  const auto child = std::make_shared<Communicator>(device, config);
  void* handle = *made = Publish(child);
  SetUp set_up{.subjects = {child},
               .blocking = (parent != nullptr ? parent : child)->config().blocking,
               .start = [child, start = std::move(start)]() -> SetUp::Finish {
                 const auto pending = std::make_shared<PendingGroup>(start());
                 child->SetPendingJoin(pending);
                 return [child, pending] { child->Adopt(LeaveAddress(pending->Finish())); };
               },
               .undo =
                   [=] {
                     child->Interrupt();
                     child->Leave();
                     Withdraw(handle);
                     *made = nullptr;
                   }};
  if (parent != nullptr) set_up.subjects.push_back(parent);
  return Batch::OfThisThread().Add(std::move(set_up));
}

// `options` has the name, rank, size and device.
NcclResult Join(void** made, GroupOptions options, const Config& config,
                const std::shared_ptr<Communicator>& parent = nullptr) {
  options.max_blocks = config.max_blocks;
  options.flags = config.flags;
  // NCCL waits for a late rank however long it takes. One on another node would never come, though.
  if (!env::Get(env::kTimeout).has_value() && !MaySpanNodes(options.size))
    options.timeout = std::chrono::days(365);
  return Create(made, options.device, config, parent,
                [options] { return TheClient().StartJoin(options); });
}

void CheckRank(int rank, int size) {
  Require(size > 0, "%d is no number of ranks: use 1 or more", size);
  Require(rank >= 0 && rank < size, "rank %d is out of range: use 0 to %d", rank, size - 1);
  CheckFitsOneNode(size);
}

std::shared_ptr<Communicator> FindParent(const void* comm) {
  auto parent = FindCommunicator(comm);
  parent->CheckCreated();
  return parent;
}

std::set<int> ReadExclusions(const int* ranks, int count, const symm_group_info_t& parent) {
  Require(count > 0 && count < parent.size, "cannot exclude %d of %d ranks", count, parent.size);
  Require(ranks != nullptr, "the list of ranks to exclude is NULL");
  std::set<int> excluded;
  for (const int rank : std::span(ranks, count)) {
    Require(rank >= 0 && rank < parent.size, "rank %d is out of range: use 0 to %d", rank,
            parent.size - 1);
    Require(rank != parent.rank, "rank %d is excluded, so it must not call this", rank);
    Require(excluded.insert(rank).second, "rank %d is excluded twice", rank);
  }
  return excluded;
}

}  // namespace

NcclResult GetUniqueId(NcclId* id) {
  Out(id) = IdFor(NameForUniqueId());
  return kNcclSuccess;
}

NcclResult CommInitRankConfig(void** made, int size, NcclId id, int rank, const void* config) {
  Out(made) = nullptr;
  CheckRank(rank, size);
  const Config read = ReadConfig(config);
  return Join(made, {NameIn(id), rank, size, CurrentDevice()}, read);
}

NcclResult CommInitRank(void** made, int size, NcclId id, int rank) {
  return CommInitRankConfig(made, size, id, rank, nullptr);
}

// NCCL takes several IDs to spread its bootstrap. Here the first names the group.
NcclResult CommInitRankScalable(void** made, int size, int rank, int count, const NcclId* ids,
                                const void* config) {
  Out(made) = nullptr;
  CheckRank(rank, size);
  Require(count > 0 && count <= size, "%d IDs do not suit %d ranks: use 1 to %d", count, size,
          size);
  Require(ids != nullptr, "the array of IDs is NULL");
  for (const NcclId& id : std::span(ids, count)) NameIn(id);
  return CommInitRankConfig(made, size, ids[0], rank, config);
}

NcclResult CommInitAll(void** made, int size, const int* devices) {
  Out(made);
  Require(size > 0 && size <= SYMM_MAX_RANKS, "%d is no number of devices: use 1 to %d", size,
          SYMM_MAX_RANKS);
  const int gpus = symm_gpu_count();
  if (gpus == 0) Throw(kNcclCudaError, "%s", symm_last_error());
  const auto device = [&](int rank) { return devices != nullptr ? devices[rank] : rank; };
  for (int rank = 0; rank < size; ++rank) {
    Require(device(rank) >= 0 && device(rank) < gpus, "device %d is out of range: use 0 to %d",
            device(rank), gpus - 1);
  }
  const Config config = ReadConfig(nullptr);
  const std::string name = NewGroupName();
  GroupStart();
  for (int rank = 0; rank < size; ++rank)
    Join(made + rank, {name, rank, size, device(rank)}, config);
  return GroupEnd();
}

NcclResult CommSplit(void* comm, int color, int key, void** made, const void* config) {
  Out(made) = nullptr;
  const auto parent = FindParent(comm);
  Require(color >= SYMM_NO_COLOR, "color %d is out of range: use 0 or more, or NCCL_SPLIT_NOCOLOR",
          color);
  const Config read = ReadConfig(config, parent->config());
  const auto start = [=] {
    const symm_split_options_t options{sizeof(options), 0, read.max_blocks};
    return PendingGroup(detail::Make<symm_pending_join_t>(symm_group_split_start, parent->group(),
                                                          color, key, &options));
  };
  if (color != SYMM_NO_COLOR) return Create(made, parent->device(), read, parent, start);
  const auto take_part = [start]() -> SetUp::Finish {
    return [pending = std::make_shared<PendingGroup>(start())] { pending->Finish(); };
  };
  return Batch::OfThisThread().Add(SetUp{{parent}, parent->config().blocking, take_part});
}

// symm's own shrink always fails the parent, and also leaves out ranks that the program did not
// name.
NcclResult CommShrink(void* comm, const int* ranks, int count, void** made, const void* config,
                      int flags) {
  constexpr int kAbort = 1;
  Out(made) = nullptr;
  const auto parent = FindParent(comm);
  const symm_group_info_t& info = parent->info();
  Require(flags == 0 || flags == kAbort,
          "flags %d are not known: use NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT", flags);
  const std::set<int> excluded = ReadExclusions(ranks, count, info);
  const Config read = ReadConfig(config, parent->config());
  if (int32_t culprit = -1;
      symm_group_check_ranks(parent->group(), &culprit) == SYMM_ERROR_PEER_GONE &&
      !excluded.contains(culprit)) {
    Throw(kNcclRemoteError, "%s: exclude it too", symm_last_error());
  }
  if (flags == kAbort || parent->HasFailed()) parent->Revoke();
  const auto before =
      static_cast<int>(std::distance(excluded.begin(), excluded.lower_bound(info.rank)));
  return Join(made,
              {parent->TakeName("without-" + absl::StrJoin(excluded, ",")), info.rank - before,
               info.size - count, info.device},
              read, parent);
}

NcclResult CommGetUniqueId(void* comm, NcclId* id) {
  Out(id) = IdFor(FindParent(comm)->NameOfNext("grown"));
  return kNcclSuccess;
}

NcclResult CommGrow(void* comm, int size, const NcclId* id, int rank, void** made,
                    const void* config) {
  Out(made) = nullptr;
  if (comm == nullptr) {
    Require(id != nullptr, "a new rank needs the ID from ncclCommGetUniqueId");
    return CommInitRankConfig(made, size, *id, rank, config);
  }
  const auto parent = FindParent(comm);
  const symm_group_info_t& info = parent->info();
  Require(rank == -1, "a rank of the communicator keeps its number: pass -1, not %d", rank);
  Require(size > info.size, "%d ranks are no more than the %d that it has", size, info.size);
  CheckFitsOneNode(size);
  Require(id == nullptr || NameIn(*id) == parent->NameOfNext("grown"),
          "the ID has been used, or is not from ncclCommGetUniqueId on this communicator");
  const Config read = ReadConfig(config, parent->config());
  return Join(made, {parent->TakeName("grown"), info.rank, size, info.device}, read, parent);
}

}  // namespace symm::nccl

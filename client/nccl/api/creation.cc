// The entry points that make communicators.

#include <set>

#include "client/nccl/api/entries.h"
#include "client/nccl/communicator/process.h"
#include "client/nccl/communicator/unique_id.h"
#include "client/nccl/handover/handover.h"
#include "client/nccl/launch/batch.h"

namespace symm::nccl {
namespace {

using Child = std::shared_ptr<Communicator>;

// `start` is that of the child's SetUp. The parent, if there is one, decides whether the call
// blocks.
NcclResult Create(void** made, const Child& child, const std::shared_ptr<Communicator>& parent,
                  std::function<SetUp::Finish()> start) {
  void* handle = *made = Publish(child);
  SetUp set_up{.subjects = {child},
               .blocking = (parent != nullptr ? parent : child)->config().blocking,
               .start = std::move(start),
               .undo = [=] {
                 child->Interrupt();
                 child->Leave();
                 Withdraw(handle);
                 *made = nullptr;
                 if (RealCommunicator* real = child->real()) real->Abort();
               }};
  if (parent != nullptr) set_up.subjects.push_back(parent);
  return Batch::OfThisThread().Add(std::move(set_up));
}

NcclResult Join(void** made, const Meeting& meeting, int rank, int size, int device,
                const Config& config, const std::shared_ptr<Communicator>& parent = nullptr) {
  const Applicant applicant(std::make_shared<Communicator>(device, config), meeting, rank, size);
  return Create(made, applicant.communicator, parent, [=] { return StartCreation(applicant); });
}

void CheckRank(int rank, int size) {
  Require(size > 0, "%d is no number of ranks: use 1 or more", size);
  Require(rank >= 0 && rank < size, "rank %d is out of range: use 0 to %d", rank, size - 1);
}

std::shared_ptr<Communicator> FindParent(const void* comm) {
  auto parent = FindCommunicator(comm);
  if (parent->real() == nullptr) parent->CheckCreated();
  return parent;
}

struct Place {
  int rank;
  int size;
};

Place PlaceIn(const Communicator& parent) {
  if (const RealCommunicator* real = parent.real())
    return {real->roster().rank, real->roster().size()};
  return {parent.info().rank, parent.info().size};
}

SetUp::Finish StartSplit(const std::shared_ptr<Communicator>& parent, const Child& child,
                         const Config& config, int color, int key) {
  if (parent->real() != nullptr) return StartRealSplit(parent, child, config, color, key);
  const symm_split_options_t options{sizeof(options), 0, config.max_blocks};
  const auto pending = std::make_shared<PendingGroup>(detail::Make<symm_pending_join_t>(
      symm_group_split_start, parent->group(), color, key, &options));
  if (child == nullptr) return [pending] { pending->Finish(); };
  child->SetPendingJoin(pending);
  return [=] { child->Adopt(pending->Finish()); };
}

std::set<int> ReadExclusions(const int* ranks, int count, Place parent) {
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
  Out(id) = IdFor(MeetingForUniqueId());
  return kNcclSuccess;
}

NcclResult CommInitRankConfig(void** made, int size, NcclId id, int rank, const void* config) {
  Out(made) = nullptr;
  CheckRank(rank, size);
  const Config read = ReadConfig(config);
  return Join(made, MeetingIn(id), rank, size, CurrentDevice(), read);
}

NcclResult CommInitRank(void** made, int size, NcclId id, int rank) {
  return CommInitRankConfig(made, size, id, rank, nullptr);
}

// NCCL takes several IDs to spread its bootstrap. Here the ranks meet at the first.
NcclResult CommInitRankScalable(void** made, int size, int rank, int count, const NcclId* ids,
                                const void* config) {
  Out(made) = nullptr;
  CheckRank(rank, size);
  Require(count > 0 && count <= size, "%d IDs do not suit %d ranks: use 1 to %d", count, size,
          size);
  Require(ids != nullptr, "the array of IDs is NULL");
  for (const NcclId& id : std::span(ids, count)) MeetingIn(id);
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
  const Meeting meeting = NewMeeting();
  GroupStart();
  try {
    for (int rank = 0; rank < size; ++rank)
      Join(made + rank, meeting, rank, size, device(rank), config);
  } catch (...) {
    Batch::OfThisThread().Spoil(Caught());
    GroupEnd();
    throw;
  }
  return GroupEnd();
}

NcclResult CommSplit(void* comm, int color, int key, void** made, const void* config) {
  Out(made) = nullptr;
  const auto parent = FindParent(comm);
  Require(color >= SYMM_NO_COLOR, "color %d is out of range: use 0 or more, or NCCL_SPLIT_NOCOLOR",
          color);
  const Config read = ReadConfig(config, parent->config());
  const Child child =
      color == SYMM_NO_COLOR ? nullptr : std::make_shared<Communicator>(parent->device(), read);
  const auto start = [=] { return StartSplit(parent, child, read, color, key); };
  if (child != nullptr) return Create(made, child, parent, start);
  return Batch::OfThisThread().Add(SetUp{{parent}, parent->config().blocking, start});
}

// symm's own shrink always fails the parent, and also leaves out ranks that the program did not
// name.
NcclResult CommShrink(void* comm, const int* ranks, int count, void** made, const void* config,
                      int flags) {
  constexpr int kAbort = 1;
  Out(made) = nullptr;
  const auto parent = FindParent(comm);
  const Place info = PlaceIn(*parent);
  Require(flags == 0 || flags == kAbort,
          "flags %d are not known: use NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT", flags);
  const std::set<int> excluded = ReadExclusions(ranks, count, info);
  const Config read = ReadConfig(config, parent->config());
  if (parent->real() != nullptr) {
    const auto child = std::make_shared<Communicator>(parent->device(), read);
    return Create(made, child, parent,
                  [=] { return StartRealShrink(parent, child, excluded, flags); });
  }
  if (int32_t culprit = -1;
      symm_group_check_ranks(parent->group(), &culprit) == SYMM_ERROR_PEER_GONE &&
      !excluded.contains(culprit)) {
    Throw(kNcclRemoteError, "%s: exclude it too", symm_last_error());
  }
  if (flags == kAbort || parent->HasFailed()) parent->Revoke();
  const auto before =
      static_cast<int>(std::distance(excluded.begin(), excluded.lower_bound(info.rank)));
  return Join(made, {parent->TakeName(PurposeOfShrink(excluded)), {}}, info.rank - before,
              info.size - count, parent->device(), read, parent);
}

NcclResult CommGetUniqueId(void* comm, NcclId* id) {
  const auto parent = FindParent(comm);
  NcclId& made = Out(id);
  const std::string name = parent->NameOfNext("grown");
  const RealCommunicator* real = parent->real();
  made = IdFor(real != nullptr ? Meeting{name, real->roster().server()} : HostMeeting(name));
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
  const Place info = PlaceIn(*parent);
  Require(rank == -1, "a rank of the communicator keeps its number: pass -1, not %d", rank);
  Require(size > info.size, "%d ranks are no more than the %d that it has", size, info.size);
  Require(id == nullptr || MeetingIn(*id).name == parent->NameOfNext("grown"),
          "the ID has been used, or is not from ncclCommGetUniqueId on this communicator");
  const Config read = ReadConfig(config, parent->config());
  const std::string name = parent->TakeName("grown");
  if (const RealCommunicator* real = parent->real())
    return Join(made, {name, real->roster().server()}, info.rank, size, parent->device(), read,
                parent);
  const Applicant applicant(std::make_shared<Communicator>(parent->device(), read), {name, {}},
                            info.rank, size);
  return Create(made, applicant.communicator, parent,
                [=] { return StartGrowth(applicant, info.size); });
}

}  // namespace symm::nccl

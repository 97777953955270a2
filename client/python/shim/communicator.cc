#include "client/python/shim/communicator.h"

#include "client/python/shim/backlog.h"
#include "client/python/shim/gpu_work.h"

namespace symm::shim {
namespace {

// Where this torch's NCCL backend has one communicator, a batched send may meet a receive outside a
// batch, as in its pipeline schedules. Where it has one for each pair, a pending receive holds up
// no collective.
#if __has_include(<torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>)
constexpr bool kNcclHasOneCommunicator = true;
#else
constexpr bool kNcclHasOneCommunicator = false;
#endif

}  // namespace

std::shared_ptr<Communicator> Communicator::Open(const DomainPtr& domain, const Team& team,
                                                 const Settings& settings, milliseconds timeout,
                                                 std::shared_ptr<Route> route) {
  const std::shared_ptr<Communicator> opened(new Communicator(domain, team, timeout));
  GroupOptions options = settings.ForGroup(team.rank(), team.size(), kHost, timeout);
  const auto host = domain->Run([&] { return team.Join(*domain, "cpu", options); });
  options.max_blocks = 1;
  const auto for_barriers = domain->Run([&] { return team.Join(*domain, "barriers", options); });
  std::shared_ptr<Progress> progress;
  domain->Block([&] {
    domain->WatchRanksOf(host);
    progress = Own(new Progress(*host));
    opened->mailbox_ = std::make_shared<Mailbox>(domain, host);
  });
  const auto lane = [&](const std::shared_ptr<const Group>& group, Progress::Kind kind) {
    return std::make_shared<HostLane>(domain, group, progress, kind, timeout, team.spans_nodes());
  };
  opened->host_lane_ = lane(host, Progress::kCollective);
  opened->gpu_lanes_ = std::make_shared<GpuLanes>(domain, team, settings, timeout);
  opened->barriers_ = std::make_shared<Barriers>(
      Barriers::Parts{domain, lane(for_barriers, Progress::kBarrier), opened->host_lane_,
                      opened->gpu_lanes_, progress, std::move(route)});
  opened->progress_ = progress;
  Register(domain, opened);
  return opened;
}

WorkPtr Communicator::Run(Call call, int peer) {
  RefuseIfInert();
  return domain_->Run([&]() -> WorkPtr {
    domain_->Check();
    if (OrdinalOf(call.device) == kHost) {
      const auto work =
          host_lane_->Start({call.type, std::move(call.outputs), call.async, call.timeout,
                             [launch = std::move(call.launch)](const Group& group, uint64_t) {
                               launch(group, nullptr);
                             }});
      if (!call.async) work->Await(kNoTimeout);
      return work;
    }
    FreeFinishedOperands();
    const GpuLanes::Lane lane = gpu_lanes_->Join(call.device, peer);
    if (!c10d::isP2POp(call.type)) met_on_gpu_ = true;
    const auto launch = [&] {
      const at::AutoDispatchBelowADInplaceOrView no_autograd;
      call.launch(*lane.group, CurrentHandle(call.device));
    };
    if (call.async) {
      return c10::make_intrusive<GpuWork>(call.type, domain_, lane.side, std::move(call.outputs),
                                          std::move(call.inputs), launch);
    }
    launch();
    return nullptr;
  });
}

WorkPtr Communicator::Barrier(std::optional<c10::Device> device, bool async, milliseconds timeout) {
  RefuseIfInert();
  return domain_->Run([&] {
    domain_->Check();
    if (async) return barriers_->Start(device, timeout);
    const auto [work, connected] = barriers_->Pass(device, timeout);
    if (connected) met_on_gpu_ = true;
    return work;
  });
}

Mailbox& Communicator::mailbox() {
  RefuseIfInert();
  domain_->Run([&] { domain_->Check(); });
  return *mailbox_;
}

// Both ranks give the same answer, since neither joins a group without the other.
bool Communicator::PairsWith(int peer) {
  if (bound_ || size_ <= 2 || peer == rank_) return false;
  return !kNcclHasOneCommunicator || !met_on_gpu_ || gpu_lanes_->Find(peer).has_value();
}

void Communicator::Connect(c10::Device device) {
  domain_->Run([&] { gpu_lanes_->Join(device, kEveryRank); });
  bound_ = true;
}

void Communicator::SetTimeout(milliseconds timeout) {
  timeout_ = timeout;
  Translated([&] {
    host_lane_->SetTimeout(timeout);
    barriers_->lane().SetTimeout(timeout);
    gpu_lanes_->SetTimeout(timeout);
  });
}

std::vector<Condition> Communicator::Mark() {
  std::vector<Condition> marks{host_lane_->Mark(/*only_async=*/false),
                               barriers_->lane().Mark(/*only_async=*/false),
                               mailbox_->Mark(timeout_)};
  for (const GpuLanes::Lane& lane : gpu_lanes_->All()) {
    marks.push_back(MarkGroup(lane.group));
    marks.push_back(MarkStream(lane.side));
  }
  return marks;
}

// A peer that waits for this rank in a call would keep both waiting until the timeout.
bool Communicator::IsDelivering() {
  if (!mailbox_->HasUnsentMessages()) return false;
  const std::shared_ptr<Progress> progress = progress_.lock();
  const std::optional<int> ahead = progress != nullptr ? progress->RankAhead() : std::nullopt;
  if (!ahead.has_value()) return true;
  domain_->Fail(
      domain_->Blame(SYMM_ERROR_PEER_GONE, c10::str("closed it with messages unsent, and rank ",
                                                    *ahead, " has gone on to another call")));
  return false;
}

void Communicator::StopThreads() {
  host_lane_->Stop();
  barriers_->lane().Stop();
  mailbox_->Stop();
}

}  // namespace symm::shim

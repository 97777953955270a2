#include "client/python/shim/communicator.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

namespace symm::shim {
namespace {

// A rank may have transfers under way with several peers at once.
constexpr uint32_t kPairBlocks = 8;

std::optional<c10::Device> GpuInUse() {
  if (!CudaInUse()) return std::nullopt;
  const c10::Device device = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
  if (!at::detail::getCUDAHooks().hasPrimaryContext(device.index())) return std::nullopt;
  return device;
}

}  // namespace

std::shared_ptr<Communicator> Communicator::Open(Team team, const Settings& settings) {
  const std::shared_ptr<Communicator> opened(
      Translated([&] { return new Communicator(std::move(team), settings); }),
      [](Communicator* communicator) {
        if (Inert()) return;
        communicator->Close(kGrace);
        delete communicator;
      });
  CloseAtExit(opened);
  return opened;
}

Communicator::Communicator(Team team, const Settings& settings)
    : team_(std::move(team)),
      settings_(settings),
      timeout_(UsableTimeout(settings.timeout)),
      host_(team_.Join("cpu", {.name = {},
                               .rank = team_.rank(),
                               .size = team_.size(),
                               .device = kHost,
                               .timeout = timeout_})),
      mailbox_(std::make_shared<Mailbox>(host_)) {}

Communicator::GpuLane Communicator::LaneTo(c10::Device device, int peer) {
  const auto find = [&]() -> std::optional<GpuLane> {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK_VALUE(lanes_.empty() || lanes_.begin()->second.side.device() == device,
                      "symm: this rank of the process group uses ",
                      lanes_.begin()->second.side.device(), ": move the tensor there from ",
                      device);
    const auto found = lanes_.find(peer);
    return found == lanes_.end() ? std::nullopt : std::optional(found->second);
  };
  if (auto lane = find()) return *std::move(lane);
  const WithoutGil released;
  const std::scoped_lock joining(joining_);
  if (auto lane = find()) return *std::move(lane);

  const int rank = team_.rank();
  GroupOptions options{.name = {},
                       .rank = rank,
                       .size = team_.size(),
                       .device = OrdinalOf(device),
                       .timeout = timeout_,
                       .max_blocks = settings_.max_blocks};
  if (settings_.deterministic) options.flags |= SYMM_GROUP_DETERMINISTIC;
  if (settings_.trap_on_failure) options.flags |= SYMM_GROUP_TRAP_ON_FAILURE;
  std::string purpose = "cuda";
  if (peer != kEveryRank) {
    purpose = c10::str("cuda-", std::min(rank, peer), "-", std::max(rank, peer));
    options.rank = rank < peer ? 0 : 1;
    options.size = 2;
    options.max_blocks = kPairBlocks;
    options.flags |= SYMM_GROUP_NO_MULTICAST;
  }
  const GpuLane lane{Translated([&] { return team_.Join(purpose, options); }), SideStream(device)};
  const std::scoped_lock lock(mutex_);
  return lanes_.emplace(peer, lane).first->second;
}

std::vector<Communicator::GpuLane> Communicator::Lanes() {
  const std::scoped_lock lock(mutex_);
  std::vector<GpuLane> lanes;
  lanes.reserve(lanes_.size());
  for (const auto& [peer, lane] : lanes_) lanes.push_back(lane);
  return lanes;
}

WorkPtr Communicator::Run(Call call, int peer) {
  RefuseIfInert();
  TORCH_CHECK(!closed_, "symm: this process group has been destroyed or aborted");
  Check();
  if (OrdinalOf(call.device) == kHost) {
    const auto limit = [group = host_](milliseconds timeout) {
      symm_group_set_timeout(group->get(), UsableTimeout(timeout).count());
    };
    return host_lane_->Run(call.type, call.outputs, call.async,
                           [=, group = host_, usual = timeout()] {
                             const at::AutoDispatchBelowADInplaceOrView no_autograd;
                             const bool limited = call.timeout.count() > 0;
                             if (limited) limit(call.timeout);
                             const auto restore = c10::make_scope_exit([&] {
                               if (limited) limit(usual);
                             });
                             call.launch(*group, nullptr);
                           });
  }
  const GpuLane lane = LaneTo(call.device, peer);
  const auto launch = [&] {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    Translated([&] { call.launch(*lane.group, CurrentHandle(call.device)); });
  };
  if (call.async) {
    return c10::make_intrusive<GpuWork>(call.type, lane.group, lane.side, std::move(call.outputs),
                                        std::move(call.inputs), launch);
  }
  launch();
  return nullptr;
}

WorkPtr Communicator::Barrier(std::optional<c10::Device> device, bool async, milliseconds timeout,
                              const std::shared_ptr<Route>& route) {
  RefuseIfInert();
  const std::vector<GpuLane> lanes = Lanes();
  if (!device.has_value()) device = lanes.empty() ? GpuInUse() : lanes.front().side.device();
  const auto marks = std::make_shared<std::vector<c10::Event>>();
  if (device.has_value()) marks->emplace_back(c10::kCUDA).record(CurrentStream(*device));
  {
    // A pair's lane may hold a receive that is sent only after the barrier.
    const std::scoped_lock lock(mutex_);
    if (const auto all = lanes_.find(kEveryRank); all != lanes_.end())
      marks->emplace_back(c10::kCUDA).record(all->second.side);
  }
  return Run({c10d::OpType::BARRIER,
              c10::kCPU,
              {},
              {},
              async,
              timeout,
              [marks, lanes, route](const Group& group, symm_stream_t stream) {
                for (const c10::Event& mark : *marks) mark.synchronize();
                for (const GpuLane& lane : lanes) CheckGroup(*lane.group);
                group.Barrier(stream);
                route->FinishBarrier(group);
              }});
}

Mailbox& Communicator::mailbox() {
  RefuseIfInert();
  return *mailbox_;
}

void Communicator::SetTimeout(milliseconds timeout) {
  timeout_ = UsableTimeout(timeout);
  Translated([&] {
    host_->SetTimeout(timeout_);
    for (const GpuLane& lane : Lanes()) lane.group->SetTimeout(timeout_);
  });
}

void Communicator::Check() {
  CheckGroup(*host_);
  for (const GpuLane& lane : Lanes()) CheckGroup(*lane.group);
}

void Communicator::Abort() {
  if (Inert()) return;
  const WithoutGil released;
  symm_group_abort(host_->get());
  for (const GpuLane& lane : Lanes()) symm_group_abort(lane.group->get());
}

void Communicator::Close(milliseconds grace) {
  if (Inert() || closed_.exchange(true)) return;
  const WithoutGil released;
  if (!host_lane_->AwaitIdle(grace)) Abort();
  host_lane_->Stop();
  mailbox_->Stop();
  for (const GpuLane& lane : Lanes()) Leave(*lane.group, grace);
  Leave(*host_, grace);
}

}  // namespace symm::shim

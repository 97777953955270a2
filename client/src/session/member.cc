#include "client/src/session/member.h"

#include <algorithm>
#include <map>

#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {
namespace {

// Every rank gets the same list of devices, and so comes to the same shape.
kernels::GroupShape AgreeOnShape(const v1::JoinReply& joined, bool on_host) {
  std::map<std::string, uint32_t> sharers;
  for (const v1::Device& device : joined.devices()) ++sharers[device.uuid()];
  kernels::Topology topology = std::cmp_less(sharers.size(), joined.devices_size())
                                   ? kernels::Topology::kSharedGpu
                                   : kernels::Topology::kGpuPerRank;
  if (on_host) topology = kernels::Topology::kHost;

  kernels::GroupShape shape{topology, joined.devices_size(), kernels::kMaxBlocks,
                            kernels::kMaxBlocks};
  for (const v1::Device& device : joined.devices()) {
    const kernels::GroupShape allowed = kernels::ShapeFor(
        topology, shape.size, device.processors(), sharers[device.uuid()], device.max_blocks());
    shape.max_blocks = std::min(shape.max_blocks, allowed.max_blocks);
    shape.preferred_blocks = std::min(shape.preferred_blocks, allowed.preferred_blocks);
  }
  return shape;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Member>> Member::Join(std::shared_ptr<Session> session,
                                                     const JoinOptions& options) {
  std::shared_ptr<Member> member(new Member);
  member->seat_ = {std::move(session), options.device, {}, options.size};
  member->name_ = options.name;
  absl::Status status = member->Enrol(options);
  if (status.ok()) {
    status = member->ShareScratch();
    if (!status.ok()) member->Leave().IgnoreError();
  }
  SYMM_RETURN_IF_ERROR(Annotate(
      status, absl::StrFormat("join group %s as rank %d", Quote(options.name), options.rank)));
  return member;
}

absl::Status Member::Enrol(const JoinOptions& options) {
  Connection& connection = seat_.session->connection();
  v1::JoinRequest request;
  {
    SYMM_ASSIGN_OR_RETURN(const UniqueFd fd,
                          CreateSealedMemory("symm-status", abi::kStatusPageBytes));
    SYMM_ASSIGN_OR_RETURN(SharedMapping page, SharedMapping::Map(fd.get(), abi::kStatusPageBytes));
    page_ = std::make_shared<SharedMapping>(std::move(page));
    SYMM_ASSIGN_OR_RETURN(const auto tickets, connection.Deposit(std::array{fd.get()}));
    request.set_status_page_ticket(tickets.front());
  }
  SetTimeout(options.timeout_ms);
  abi::StoreWord(page().trap, options.trap_on_failure ? 1 : 0);

  request.set_name(options.name);
  request.set_size(options.size);
  request.set_rank(options.rank);
  request.set_timeout_ms(options.timeout_ms);
  request.mutable_device()->set_uuid(options.device->uuid);
  request.mutable_device()->set_processors(options.device->processors);
  request.mutable_device()->set_max_blocks(options.max_blocks);
  (*request.mutable_settings())["back end"] = options.device->is_host() ? "host" : "cuda";
  (*request.mutable_settings())["kernel revision"] = kernels::kKernelRevision;
  SYMM_ASSIGN_OR_RETURN(const v1::JoinReply joined, connection.Join(request));

  seat_.id.set_group_id(joined.group_id());
  seat_.id.set_rank(options.rank);
  generation_ = joined.generation();
  shape_ = AgreeOnShape(joined, options.device->is_host());
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Allocation>> Member::PrepareDevice() {
  Device& device = *seat_.device;
  const kernels::ScratchLayout layout = kernels::Planner::LayoutFor(shape_);
  SYMM_ASSIGN_OR_RETURN(queue_, device.executor->OpenQueue(page_, shape_.max_blocks));
  SYMM_ASSIGN_OR_RETURN(auto scratch,
                        seat_.session->Allocate(device, layout.bytes, /*own_segment=*/true));
  SYMM_RETURN_IF_ERROR(device.memory->Zero(scratch->address(), layout.staging_offset));
  scratch_bytes_ = scratch->segment.mapping->bytes();
  return scratch;
}

absl::Status Member::ShareScratch() {
  SYMM_ASSIGN_OR_RETURN(WindowView scratch, Rendezvous(seat_, kScratchNumber, "scratch",
                                                       PrepareDevice(), timeout_ms()));
  planner_ = std::make_unique<kernels::Planner>(
      kernels::PlannerSetup{.shape = shape_,
                            .rank = seat_.id.rank(),
                            .scratch = scratch.peers,
                            .scratch_on_device = scratch.peers_on_device(),
                            .scratch_multicast = scratch.multicast,
                            .status = queue_->status()});
  if (scratch.has_sibling && !seat_.device->is_host()) {
    janitor_pause_ = seat_.session->janitor().Pause();
  }
  scratch_ = std::move(scratch);
  return absl::OkStatus();
}

absl::Status Member::Leave() {
  Janitor& janitor = seat_.session->janitor();
  if (const std::shared_ptr<Queue> open = queue()) open->Close();
  janitor.Drain(seat_.id);
  const absl::Status left = seat_.session->connection().Leave(seat_.id);
  {
    const std::scoped_lock lock(mutex_);
    if (scratch_.has_value()) Retire(seat_, *scratch_, nullptr);
    janitor.Add({.until_passed = {std::move(queue_)}});
    scratch_.reset();
    janitor_pause_.reset();
  }
  if (!janitor.paused()) janitor.Sweep();
  return Annotate(left, "leave group " + Quote(name_));
}

absl::Status Member::Abort() {
  // Our own waits end even if the daemon has gone.
  if (abi::LoadWord(page().abort) == 0) abi::StoreWord(page().abort, seat_.id.rank() + 1);
  return Annotate(seat_.session->connection().Abort(seat_.id), "abort group " + Quote(name_));
}

void Member::SetTimeout(uint64_t timeout_ms) {
  abi::StoreWord(page().timeout_ns, timeout_ms * 1'000'000);
}

Verdict Member::Check() {
  Verdict now = ReadVerdict(page());
  if (now.status.ok()) return now;
  const std::scoped_lock lock(mutex_);
  if (verdict_.status.ok()) verdict_ = {Annotate(now.status, "group " + Quote(name_)), now.culprit};
  return verdict_;
}

absl::StatusOr<WindowView> Member::MakeWindow(
    uint64_t number, const std::string& name,
    const absl::StatusOr<std::shared_ptr<const Allocation>>& buffer) {
  absl::StatusOr<WindowView> view = Rendezvous(seat_, number, name, buffer, timeout_ms());
  if (view.ok()) return view;
  return Annotate(view.status(),
                  absl::StrFormat("rendezvous %s in group %s", Quote(name), Quote(name_)));
}

std::shared_ptr<Queue> Member::queue() {
  const std::scoped_lock lock(mutex_);
  return queue_;
}

absl::StatusOr<std::shared_ptr<Fence>> Member::Mark(StreamHandle stream) {
  const std::shared_ptr<Queue> open = queue();
  return open != nullptr ? open->Mark(stream) : seat_.device->executor->Mark(stream);
}

absl::Status Member::Submit(absl::FunctionRef<absl::Status(Queue&)> launch) {
  const std::shared_ptr<Queue> open = queue();
  if (open == nullptr) return Queue::Closed();
  SYMM_RETURN_IF_ERROR(Check().status);
  SYMM_RETURN_IF_ERROR(launch(*open));
  // On the host's null stream the call has run by now.
  return Check().status;
}

}  // namespace symm::client

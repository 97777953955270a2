#include "client/src/session/member.h"

#include "client/src/session/known_answer.h"
#include "client/src/session/roster.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {

Member::Member(std::shared_ptr<Session> session, const JoinOptions& options)
    : options_(options), seat_{std::move(session), options.device, {}, 0} {}

// Destroying a queue may wait for running kernels, which the release of a window must not.
Member::~Member() { seat_.session->janitor().Add({.until_passed = {std::move(queue_)}}); }

absl::StatusOr<std::shared_ptr<Member>> Member::Join(std::shared_ptr<Session> session,
                                                     const JoinOptions& options) {
  std::shared_ptr<Member> member(new Member(std::move(session), options));
  const auto join = [&]() -> absl::Status {
    v1::JoinRequest request;
    SYMM_RETURN_IF_ERROR(member->Apply(request));
    request.set_name(options.name);
    request.set_size(options.size);
    request.set_rank(options.rank);
    SYMM_ASSIGN_OR_RETURN(const auto joined, member->seat_.session->connection().Join(request));
    return member->TakeSeat(joined);
  };
  SYMM_RETURN_IF_ERROR(Annotate(
      join(), absl::StrFormat("join group %s as rank %d", Quote(options.name), options.rank)));
  return member;
}

absl::StatusOr<std::shared_ptr<Member>> Member::Split(uint64_t number, int color, int key,
                                                      const JoinOptions& options) const {
  std::shared_ptr<Member> member;
  v1::SplitRequest request;
  *request.mutable_member() = seat_.id;
  request.set_number(number);
  request.set_color(color);
  request.set_key(key);
  request.mutable_join()->set_timeout_ms(options.timeout_ms);
  if (color != kNoColor) {
    member.reset(new Member(seat_.session, options));
    const absl::Status applied = member->Apply(*request.mutable_join());
    if (!applied.ok()) ToProto(applied, request.mutable_error());
  }
  const absl::StatusOr<v1::JoinReply> joined = seat_.session->connection().Split(request);
  const absl::Status status =
      joined.ok() && member != nullptr ? member->TakeSeat(*joined) : joined.status();
  SYMM_RETURN_IF_ERROR(Annotate(status, "split group " + Quote(name_)));
  return member;
}

JoinOptions Member::options() const {
  JoinOptions now = options_;
  now.timeout_ms = timeout_ms();
  now.pad_bytes = pad_bytes_;
  return now;
}

absl::Status Member::Apply(v1::JoinRequest& request) {
  SYMM_ASSIGN_OR_RETURN(tuning_, TuningFile::OfThisNode());
  {
    SYMM_ASSIGN_OR_RETURN(const UniqueFd fd,
                          CreateSealedMemory("symm-status", abi::kStatusPageBytes));
    SYMM_ASSIGN_OR_RETURN(SharedMapping page, SharedMapping::Map(fd.get(), abi::kStatusPageBytes));
    page_ = std::make_shared<SharedMapping>(std::move(page));
    SYMM_ASSIGN_OR_RETURN(const auto tickets,
                          seat_.session->connection().Deposit(std::array{fd.get()}));
    request.set_status_page_ticket(tickets.front());
  }
  SetTimeout(options_.timeout_ms);
  abi::StoreWord(page().trap, options_.trap_on_failure ? 1 : 0);

  const Device& device = *seat_.device;
  request.set_timeout_ms(options_.timeout_ms);
  request.mutable_device()->set_uuid(device.uuid);
  request.mutable_device()->set_processors(device.processors);
  request.mutable_device()->set_max_blocks(options_.max_blocks);
  auto& settings = *request.mutable_settings();
  settings["back end"] = device.is_host() ? "host" : "cuda";
  settings["kernel revision"] = kernels::kKernelRevision;
  settings["tuning table"] = tuning_.Digest();
  // Only when set, so that ranks on different back ends hear of that and not of these.
  if (options_.no_multicast) settings["SYMM_GROUP_NO_MULTICAST"] = "set";
  if (options_.deterministic) settings["SYMM_GROUP_DETERMINISTIC"] = "set";
  if (seat_.session->fabric() && !device.is_host()) settings["forced handles"] = "fabric";
  return absl::OkStatus();
}

absl::Status Member::TakeSeat(const v1::JoinReply& joined) {
  seat_.id.set_group_id(joined.group_id());
  seat_.id.set_rank(joined.rank());
  seat_.size = joined.devices_size();
  name_ = joined.name();
  generation_ = joined.generation();
  shape_ = AgreeOnShape(joined, seat_.device->is_host());
  shape_.deterministic = options_.deterministic;
  rules_ = std::exchange(tuning_, {}).RulesFor(shape_.topology, shape_.size);
  no_multicast_ = options_.no_multicast ? "SYMM_GROUP_NO_MULTICAST is set"
                                        : WhyNoMulticast(shape_, *seat_.device);
  absl::Status shared = ShareScratch(joined);
  if (!shared.ok()) Leave().IgnoreError();
  return shared;
}

OfferedBuffer Member::PrepareDevice(const v1::JoinReply& joined) {
  Device& device = *seat_.device;
  SYMM_RETURN_IF_ERROR(CheckReach(joined, device));
  const kernels::ScratchLayout layout = kernels::Planner::LayoutFor(shape_);
  SYMM_ASSIGN_OR_RETURN(queue_, device.executor->OpenQueue(page_, shape_.max_blocks));
  SYMM_ASSIGN_OR_RETURN(
      auto scratch, seat_.session->Allocate(
                        device, layout.bytes,
                        no_multicast_.empty() ? Placement::kForMulticast : Placement::kOwnSegment));
  SYMM_RETURN_IF_ERROR(device.memory->Zero(scratch->address(), layout.staging_offset));
  scratch_bytes_ = scratch->segment.mapping->bytes();
  return scratch;
}

kernels::PlannerSetup Member::SetupOf(const WindowView& scratch) const {
  return {.shape = shape_,
          .rank = seat_.id.rank(),
          .scratch = scratch.peers,
          .scratch_on_device = scratch.peers_on_device(),
          .scratch_multicast = scratch.multicast,
          .status = queue_->status(),
          .rules = rules_};
}

absl::Status Member::ShareScratch(const v1::JoinReply& joined) {
  const WindowTerms terms{
      .number = kScratchNumber, .name = "scratch", .no_multicast = no_multicast_};
  SYMM_ASSIGN_OR_RETURN(WindowView shared,
                        Rendezvous(seat_, terms, PrepareDevice(joined), timeout_ms()));
  WindowView& scratch = scratch_.emplace(std::move(shared));
  const auto checks = KnownAnswerCheck(seat_, scratch, *queue_, [&] { return SetupOf(scratch); });
  SYMM_RETURN_IF_ERROR(SetUpMulticast(seat_, scratch, timeout_ms(), checks));
  no_multicast_ = scratch.no_multicast;
  planner_ = std::make_unique<kernels::Planner>(SetupOf(scratch));
  if (scratch.has_sibling && !seat_.device->is_host()) {
    janitor_pause_ = seat_.session->janitor().Pause();
  }
  return absl::OkStatus();
}

absl::Status Member::Leave() {
  Janitor& janitor = seat_.session->janitor();
  if (queue_ != nullptr) queue_->Close();
  janitor.Drain(seat_.id);
  // Leaving releases every window, and the owner of registered memory may then free it.
  if (!janitor.paused() || janitor.OwesDrops()) janitor.Sweep();
  const absl::Status left = seat_.session->connection().Leave(seat_.id);
  {
    const std::scoped_lock lock(mutex_);
    if (scratch_.has_value()) Retire(seat_, *scratch_, nullptr);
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

absl::Status Member::CheckUsable() {
  SYMM_RETURN_IF_ERROR(Check().status);
  const std::scoped_lock lock(mutex_);
  return scratch_.has_value() ? absl::OkStatus() : Queue::Closed();
}

WindowTerms Member::NextWindow(const std::string& name) {
  return {++last_window_number_, name, pad_bytes_,
          no_multicast_.empty() ? "" : "its group has none: " + no_multicast_};
}

absl::StatusOr<WindowView> Member::MakeWindow(const WindowTerms& terms,
                                              const OfferedBuffer& buffer) {
  absl::StatusOr<WindowView> view = Rendezvous(seat_, terms, buffer, timeout_ms());
  absl::Status status = view.status();
  if (view.ok()) {
    status = SetUpMulticast(seat_, *view, timeout_ms());
    if (status.ok()) return view;
    Retire(seat_, *view, nullptr);
  }
  return Annotate(status,
                  absl::StrFormat("rendezvous %s in group %s", Quote(terms.name), Quote(name_)));
}

absl::StatusOr<std::shared_ptr<Fence>> Member::Mark(StreamHandle stream) {
  return queue_->Mark(stream);
}

absl::Status Member::Submit(absl::FunctionRef<absl::Status(Queue&)> launch) {
  if (HasFailed(page())) return Check().status;
  SYMM_RETURN_IF_ERROR(launch(*queue_));
  // On the host's null stream the call has run by now.
  return HasFailed(page()) ? Check().status : absl::OkStatus();
}

}  // namespace symm::client

#include "client/src/session/member.h"

#include <absl/time/clock.h>

#include "client/src/session/known_answer.h"
#include "client/src/session/roster.h"
#include "client/src/session/synchronize.h"
#include "client/src/session/watchdog.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::client {

Member::Member(std::shared_ptr<Session> session, const JoinOptions& options)
    : options_(options), seat_{std::move(session), options.device} {}

// Destroying a queue may wait for running kernels, which the release of a window must not.
Member::~Member() {
  containment_.reset();
  watch_.reset();
  sharing_.reset();
  seat_.session->janitor().Add({.until_passed = {std::move(queue_)}});
}

JoinOptions Member::options() const {
  JoinOptions now = options_;
  now.timeout_ms = timeout_ms();
  now.pad_bytes = pad_bytes_;
  now.trap_on_failure = traps_;
  return now;
}

absl::Status Member::TakeSeat(uint64_t timeout_ms) {
  const v1::JoinReply& joined = seat_.membership->group;
  for (const v1::RankInfo& info : joined.ranks()) previous_ranks_.push_back(info.previous_rank());
  seat_.id.set_group_id(joined.group_id());
  seat_.id.set_rank(joined.rank());
  seat_.size = joined.devices_size();
  seat_.spans_nodes = SpansNodes(joined);
  name_ = joined.name();
  generation_ = joined.generation();
  shape_ = AgreeOnShape(joined, seat_.device->is_host());
  shape_.deterministic = options_.deterministic;
  shape_.shares_memory = !options_.no_memory_sharing && !seat_.device->is_host() &&
                         !seat_.spans_nodes && seat_.size > 1 &&
                         seat_.size <= kernels::kMaxSharingRanks;
  rules_ = std::exchange(tuning_, {}).RulesFor(shape_.topology, shape_.size);
  no_multicast_ = options_.no_multicast ? "SYMM_GROUP_NO_MULTICAST is set"
                                        : WhyNoMulticast(shape_, *seat_.device);
  reporter_ = std::make_shared<FailureReporter>(page_, name_, options_.hold);
  const FailureReporter::Listener listener(*reporter_);
  absl::Status shared = ShareScratch(joined, timeout_ms);
  if (!shared.ok()) Leave().IgnoreError();
  return shared;
}

OfferedBuffer Member::PrepareDevice(const v1::JoinReply& joined) {
  Device& device = *seat_.device;
  SYMM_RETURN_IF_ERROR(CheckFabric(joined));
  SYMM_RETURN_IF_ERROR(CheckReach(joined, device));
  const kernels::ScratchLayout layout = kernels::Planner::LayoutFor(shape_);
  SYMM_ASSIGN_OR_RETURN(queue_, device.executor->OpenQueue(page_, shape_.max_blocks));
  if (!options_.order_replays) queue_->LeaveReplaysUnordered();
  SYMM_ASSIGN_OR_RETURN(watch_, Watchdog::Get().Watch(reporter_, device, *queue_));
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

absl::Status Member::ShareScratch(const v1::JoinReply& joined, uint64_t timeout_ms) {
  const WindowTerms terms{
      .number = kScratchNumber, .name = "scratch", .no_multicast = no_multicast_};
  const auto finish = [&](Link& link, WindowView& view) {
    const auto checks = KnownAnswerCheck(seat_, view, *queue_, [&] { return SetupOf(view); });
    return SetUpMulticast(link, seat_, view, timeout_ms, checks);
  };
  SYMM_ASSIGN_OR_RETURN(WindowView shared,
                        Rendezvous(seat_, terms, PrepareDevice(joined), timeout_ms, finish));
  const WindowView& scratch = scratch_.emplace(std::move(shared));
  no_multicast_ = scratch.no_multicast;
  planner_ = std::make_unique<kernels::Planner>(SetupOf(scratch));
  if (shape_.shares_memory) {
    sharing_ =
        std::make_unique<MemorySharing>(seat_, *planner_, queue_, page_, options_.order_replays);
  }
  if (scratch.has_sibling && !seat_.device->is_host()) {
    janitor_pause_ = seat_.session->janitor().Pause();
  }
  containment_ = Containment::Start(seat_, reporter_, queue_, scratch.buffer);
  return absl::OkStatus();
}

absl::Status Member::Leave() {
  if (leaving_.exchange(true)) return Queue::Closed();
  Janitor& janitor = seat_.session->janitor();
  bool keeps_windows = false;
  seat_.holdings().Update([&](Holdings::Contents&) {
    seat_.membership->leaving = true;
    keeps_windows = !seat_.membership->in_use.empty();
  });
  absl::Status failure;
  {
    const FailureReporter::Listener listener(*reporter_);
    if (queue_ != nullptr) failure = CloseAndReport(*seat_.device, *queue_);
    janitor.Drain(*seat_.membership);
  }
  failure.Update(reporter_->ReportIfNew());
  // Its calls have ended, so only a failure can leave anything to contain.
  if (!failed()) containment_.reset();
  reporter_->Release();
  containment_.reset();
  std::shared_ptr<Fence> unshared = sharing_ != nullptr ? sharing_->Leave() : nullptr;
  // Leaving may release every window, and the owner of registered memory may then free it.
  if (!janitor.paused() || janitor.OwesDrops()) janitor.Sweep();
  seat_.holdings().Update([&](Holdings::Contents&) { seat_.membership->page_fd = nullptr; });
  const absl::Status left = seat_.session->connection().Retry([&](Link& link) {
    // A new daemon has heard of it already, in the announcement.
    absl::Status status = link.Leave(seat_.id, keeps_windows);
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  });
  {
    const std::scoped_lock lock(mutex_);
    if (scratch_.has_value()) Retire(seat_, *scratch_, std::move(unshared));
    scratch_.reset();
    janitor_pause_.reset();
  }
  if (!janitor.paused()) janitor.Sweep();
  if (!failure.ok() || left.ok()) return failure;
  return Annotate(absl::UnavailableError(left.message()), "leave group " + Quote(name_));
}

absl::Status Member::Abort() {
  // Our own waits end even if the daemon has gone.
  if (abi::LoadWord(page().abort) == 0) abi::StoreWord(page().abort, seat_.id.rank() + 1);
  reporter_->Release();
  std::unique_lock lock(mutex_);
  const auto successor = successor_;
  // A regrouping may be between two requests, or making one again, when an abort gets there.
  const absl::Time deadline = absl::Now() + seat_.session->connection().patience();
  while (true) {
    const std::optional<v1::MemberId> next = successor != nullptr ? *successor : std::nullopt;
    lock.unlock();
    SYMM_RETURN_IF_ERROR(Annotate(seat_.Retry([&](Link& link) {
      if (next.has_value()) link.Abort(*next).IgnoreError();
      return link.Abort(seat_.id);
    }),
                                  "abort group " + Quote(name_)));
    if (successor == nullptr) return absl::OkStatus();
    absl::SleepFor(absl::Milliseconds(2));
    lock.lock();
    if (successor_ != successor || absl::Now() >= deadline) return absl::OkStatus();
  }
}

void Member::SetTimeout(uint64_t timeout_ms) {
  abi::StoreWord(page().timeout_ns,
                 timeout_ms == kNoDeadline ? kNoDeadline : timeout_ms * 1'000'000);
}

uint64_t Member::timeout_ms() const {
  return std::min(abi::LoadWord(page().timeout_ns) / 1'000'000, kMaxTimeoutMs);
}

absl::Status Member::Synchronize(StreamHandle stream) {
  return SynchronizeAndReport(*seat_.device, stream, reporter_);
}

absl::Status Member::CheckUsable() {
  SYMM_RETURN_IF_ERROR(Check().status);
  return leaving_ ? Queue::Closed() : absl::OkStatus();
}

WindowTerms Member::NextWindow(const std::string& name) const {
  WindowTerms terms{0, name, pad_bytes_,
                    no_multicast_.empty() ? "" : "its group has none: " + no_multicast_};
  seat_.holdings().Update(
      [&](Holdings::Contents&) { terms.number = seat_.membership->rendezvous.OpenNext(); });
  return terms;
}

absl::StatusOr<WindowView> Member::MakeWindow(const WindowTerms& terms,
                                              const OfferedBuffer& buffer) const {
  absl::StatusOr<WindowView> view =
      Rendezvous(seat_, terms, buffer, timeout_ms(), [&](Link& link, WindowView& made) {
        return SetUpMulticast(link, seat_, made, timeout_ms());
      });
  if (view.ok()) return view;
  return Annotate(view.status(),
                  absl::StrFormat("rendezvous %s in group %s", Quote(terms.name), Quote(name_)));
}

absl::StatusOr<std::shared_ptr<Fence>> Member::Mark(StreamHandle stream) {
  return queue_->Mark(stream);
}

absl::Status Member::Submit(absl::FunctionRef<absl::Status(Queue&)> launch,
                            abi::Operation collective) {
  if (HasFailed(page())) return Check().status;
  // For `symmctl groups`. Callers order a group's collectives, so this needs no lock.
  const bool counts = collective != abi::Operation::kNone;
  const uint64_t before = abi::LoadWord(page().issued);
  if (counts)
    abi::StoreWord(page().issued, (before | 0xff) + 1 + static_cast<uint64_t>(collective));
  // A launch waits for earlier calls when the device's queue is full. On the host's null stream it
  // runs the call itself.
  std::optional<FailureReporter::Listener> listener;
  if (reporter_->hold() == Hold::kUntilReported || seat_.device->is_host())
    listener.emplace(*reporter_);
  absl::Status refusal = launch(*queue_);
  listener.reset();
  if (counts && !refusal.ok()) abi::StoreWord(page().issued, before);
  const bool explains = refusal.ok() ? failed() : reporter_->Unreported();
  return explains ? Check().status : refusal;
}

}  // namespace symm::client

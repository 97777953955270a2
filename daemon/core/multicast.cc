#include "daemon/core/multicast.h"

#include <algorithm>
#include <array>

#include "proto/rules.h"

namespace symm::daemon {
namespace {

// By step, to follow "could not" and "did not".
constexpr std::array<const char*, v1::MulticastStep_ARRAYSIZE> kActs = {
    "ask for the multicast object",  "add its GPU to the multicast object",
    "bind its memory for multicast", "map the multicast object",
    "seed the known-answer check",   "run the known-answer check",
    "pass the known-answer check"};

}  // namespace

bool MulticastSetUp::Report(const v1::MulticastRequest& request, absl::Time now,
                            Reply<v1::MulticastReply> reply, Outbox& outbox) {
  const bool due = Take(request, now, std::move(reply), outbox);
  return CatchUp(now, outbox) || due;
}

bool MulticastSetUp::Hear(const v1::Share::Multicast& told, absl::Time now, Outbox& outbox) {
  for (const v1::MulticastRequest& report : told.reports()) {
    v1::MulticastRequest& latest = latest_[report.member().rank()];
    if (report.step() >= latest.step()) latest = report;
  }
  if (!told.handle().empty()) remote_handle_ = told.handle();
  // That node has had every rank's report of the step.
  if (told.concluded() && !told.no_multicast().empty()) {
    FallBack(Printable(told.no_multicast()), outbox);
  } else if (told.concluded() && step_ == last_) {
    Advance({}, outbox);
  }
  return CatchUp(now, outbox);
}

bool MulticastSetUp::CatchUp(absl::Time now, Outbox& outbox) {
  const auto in_turn = [&](const auto& entry) {
    return entry.second.step() >= step_ && !reports_.arrivals().contains(entry.first);
  };
  bool due = false;
  while (!concluded_) {
    if (const auto next = std::ranges::find_if(latest_, in_turn); next != latest_.end()) {
      // A rank that is further on has passed this step.
      v1::MulticastRequest report = next->second;
      if (report.step() > step_) report.clear_error();
      report.set_step(step_);
      due |= Take(report, now, nullptr, outbox);
    } else if (delivery_deadline_ != absl::InfiniteFuture() && !remote_handle_.empty()) {
      Deliver(std::make_shared<const MulticastObject>(MulticastObject{{}, remote_handle_}), outbox);
    } else {
      break;
    }
  }
  return due;
}

v1::Share::Multicast MulticastSetUp::Describe() const {
  v1::Share::Multicast told = shown_;
  told.set_concluded(concluded_);
  told.set_no_multicast(Printable(no_multicast_, 512));
  if (!concluded_ && step_ == v1::MULTICAST_STEP_ADD && !members_.front().remote)
    told.set_handle(object_->fabric_handle);
  return told;
}

bool MulticastSetUp::Take(const v1::MulticastRequest& request, absl::Time now,
                          Reply<v1::MulticastReply> reply, Outbox& outbox) {
  if (request.step() != step_) {
    outbox.Send(reply, Invalid("multicast step %d is out of turn: the group is at step %d",
                               request.step(), step_));
    return false;
  }
  const absl::Duration timeout = absl::Milliseconds(request.timeout_ms());
  const bool last =
      reports_.Add(request.member().rank(), request, std::move(reply), now, timeout, outbox);
  if (!members_[request.member().rank()].remote && reports_.HasAllOfThisNode(members_)) {
    shown_.clear_reports();
    for (const auto& [rank, report] : reports_.arrivals()) {
      if (members_[rank].remote) continue;
      v1::MulticastRequest& shown = *shown_.add_reports() = report.request;
      if (shown.has_error()) ToProto(FromProto(report.request.error()), shown.mutable_error());
    }
  }
  if (!last) return false;
  for (const auto& [rank, report] : reports_.arrivals()) {
    if (!report.request.has_error()) continue;
    FallBack(absl::StrFormat("%s could not %s: %s", members_[rank].Label(), kActs[step_],
                             FromProto(report.request.error()).message()),
             outbox);
    return false;
  }
  if (step_ == v1::MULTICAST_STEP_CREATE) {
    const bool ours_to_make = !members_.front().remote;
    delivery_deadline_ = now + kMulticastPatience + (ours_to_make ? absl::ZeroDuration() : timeout);
    return ours_to_make;
  }
  Advance({}, outbox);
  return false;
}

void MulticastSetUp::Deliver(const MulticastResult& result, Outbox& outbox) {
  delivery_deadline_ = absl::InfiniteFuture();
  if (!result.ok()) {
    FallBack(std::string(result.status().message()), outbox);
    return;
  }
  object_ = *result;
  v1::MulticastReply reply;
  reply.set_handle(object_->fabric_handle);
  Advance(reply, outbox);
}

absl::Status MulticastSetUp::Expire(absl::Time now, absl::Time waited_until, Outbox& outbox) {
  if (now >= delivery_deadline_ && members_.front().remote) {
    return absl::DeadlineExceededError("the multicast object did not come from node " +
                                       members_.front().seat.node());
  }
  if (now >= delivery_deadline_) {
    FallBack("the driver did not create the multicast object for symmd within " +
                 HumanDuration(kMulticastPatience),
             outbox);
  }
  return reports_.Expire(waited_until, kActs[step_], outbox);
}

Stall MulticastSetUp::stall() const {
  Stall stall = reports_.stall("setting up multicast");
  stall.reason = stall.missing.empty() ? "the driver has not created the multicast object"
                                       : RankList(stall.missing) + " did not yet " + kActs[step_];
  return stall;
}

void MulticastSetUp::Advance(const v1::MulticastReply& reply, Outbox& outbox) {
  reports_.Answer(reply, outbox);
  concluded_ = step_ == last_;
  if (!concluded_) step_ = static_cast<v1::MulticastStep>(step_ + 1);
}

void MulticastSetUp::FallBack(std::string reason, Outbox& outbox) {
  no_multicast_ = std::move(reason);
  object_ = nullptr;
  concluded_ = true;
  v1::MulticastReply reply;
  reply.set_no_multicast(no_multicast_);
  reports_.Answer(reply, outbox);
}

}  // namespace symm::daemon

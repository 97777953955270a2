#include "daemon/core/multicast.h"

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
  if (request.step() != step_) {
    outbox.Send(reply, Invalid("multicast step %d is out of turn: the group is at step %d",
                               request.step(), step_));
    return false;
  }
  if (!reports_.Add(request.member().rank(), request, std::move(reply), now,
                    absl::Milliseconds(request.timeout_ms()), outbox)) {
    return false;
  }
  for (const auto& [rank, report] : reports_.arrivals()) {
    if (!report.request.has_error()) continue;
    FallBack(absl::StrFormat("%s could not %s: %s", members_[rank].Label(), kActs[step_],
                             FromProto(report.request.error()).message()),
             outbox);
    return false;
  }
  if (step_ == v1::MULTICAST_STEP_CREATE) {
    delivery_deadline_ = now + kMulticastPatience;
    return true;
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

absl::Status MulticastSetUp::Expire(absl::Time now, Outbox& outbox) {
  if (now >= delivery_deadline_) {
    FallBack("the driver did not create the multicast object for symmd within " +
                 HumanDuration(kMulticastPatience),
             outbox);
  }
  return reports_.Expire(now, kActs[step_], outbox);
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

#include "daemon/core/replication/multicast_relay.h"

#include <algorithm>

#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {

void MulticastRelay::NoteLocal(const v1::MulticastRequest& report, int local_ranks) {
  v1::MulticastRequest& kept = local_[report.member().rank()] = report;
  if (report.has_error()) ToProto(FromProto(report.error()), kept.mutable_error());
  if (std::cmp_equal(local_.size(), local_ranks)) shown_ = std::exchange(local_, {});
}

void MulticastRelay::Apply(const v1::GroupState::Multicast& told, MulticastSetUp& set_up,
                           absl::Time now) {
  for (const v1::MulticastRequest& report : told.reports()) {
    v1::MulticastRequest& latest = remote_[report.member().rank()];
    if (report.step() >= latest.step()) latest = report;
  }
  if (!told.handle().empty() && !set_up.orders_object()) remote_handle_ = told.handle();
  // That node has had every rank's report of the step.
  if (told.concluded() && !told.no_multicast().empty()) {
    set_up.FallBack(Printable(told.no_multicast()));
  } else if (told.concluded() && set_up.at_last_step()) {
    set_up.Advance();
  }
  CatchUp(set_up, now);
}

void MulticastRelay::CatchUp(MulticastSetUp& set_up, absl::Time now) {
  const auto in_turn = [&](const auto& entry) {
    return entry.second.step() >= set_up.step() && !set_up.HasReported(entry.first);
  };
  while (!set_up.concluded()) {
    if (const auto next = std::ranges::find_if(remote_, in_turn); next != remote_.end()) {
      // A rank that is further on has passed this step.
      v1::MulticastRequest report = next->second;
      if (report.step() > set_up.step()) report.clear_error();
      report.set_step(set_up.step());
      set_up.Report(report, now, nullptr);
    } else if (set_up.awaits_object() && !remote_handle_.empty()) {
      set_up.Deliver(std::make_shared<const MulticastObject>(MulticastObject{{}, remote_handle_}));
    } else {
      break;
    }
  }
}

v1::GroupState::Multicast MulticastRelay::Describe(uint64_t number,
                                                   const MulticastSetUp& set_up) const {
  v1::GroupState::Multicast told;
  told.set_number(number);
  for (const auto& [rank, report] : shown_) *told.add_reports() = report;
  told.set_concluded(set_up.concluded());
  told.set_no_multicast(Printable(set_up.no_multicast(), 512));
  if (!set_up.concluded() && set_up.step() == v1::MULTICAST_STEP_ADD && set_up.orders_object())
    told.set_handle(set_up.object()->fabric_handle);
  return told;
}

}  // namespace symm::daemon

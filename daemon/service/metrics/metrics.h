#pragma once

#include <prometheus/counter.h>
#include <prometheus/family.h>

#include <cstdint>
#include <string>

#include "daemon/core/inspect/traffic.h"
#include "symm/v1/history.pb.h"
#include "symm/v1/listings.pb.h"

namespace symm::daemon {

// The daemon in Prometheus's text format. docs/operations.md lists the series. Thread-safe.
class Metrics {
 public:
  // Clients choose group names, so both their length and their number are bounded.
  static constexpr size_t kMaxLabelBytes = 64;
  static constexpr size_t kMaxGroupsPerUid = 32;

  Metrics();

  void Count(const v1::Event& event);
  std::string Render(const v1::StatusReply& status, const v1::GroupsReply& groups,
                     const v1::RetainedReply& retained, const v1::NodesReply& nodes,
                     const v1::HistoryReply& histories);

 private:
  const int64_t started_;
  prometheus::Family<prometheus::Counter> events_;
  TrafficTotals traffic_{kMaxLabelBytes, kMaxGroupsPerUid};
};

}  // namespace symm::daemon

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "platform/mutex.h"
#include "symm/v1/history.pb.h"

namespace symm::daemon {

// Of the groups that get the same labels, so that a regrouping makes no new series.
struct Traffic {
  uint32_t uid = 0;
  std::string name;
  double calls = 0;
  double bytes = 0;
  std::map<int, double> awaited_seconds;  // By rank.
  std::map<int, double> late_ratios;      // Of the stragglers.
};

// Adds up the traffic of each name. A group that has ended counts for as long as another has its
// name, since Prometheus takes a counter that falls for one that has started again from 0.
// Thread-safe.
class TrafficTotals {
 public:
  TrafficTotals(size_t name_bytes, size_t names_per_uid)
      : name_bytes_(name_bytes), names_per_uid_(names_per_uid) {}

  // Of each uid's groups that have made calls: those with a straggler, and then the busiest.
  std::vector<Traffic> Update(const v1::HistoryReply& running);

 private:
  struct Name {
    Traffic ended;
    std::map<uint64_t, Traffic> running;  // By ID, as last seen.
  };
  using NamesByUid = std::map<uint32_t, std::map<std::string, Name>>;

  const size_t name_bytes_;
  const size_t names_per_uid_;
  Mutex mutex_;
  NamesByUid names_ SYMM_GUARDED_BY(mutex_);
};

}  // namespace symm::daemon

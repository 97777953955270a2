#pragma once

#include <absl/time/time.h>

#include <memory>
#include <vector>

#include "platform/status.h"
#include "tools/symmctl/child_process.h"
#include "tools/symmctl/doctor/finding.h"

namespace symm::ctl::doctor {

// The processes that run a batch of checks. Only they touch the driver and the daemon, so the
// caller can always give up on them.
class Job {
 public:
  // Runs checks `first` to `end`, with a rank on each of `devices`. `timeout` is for each check.
  static absl::StatusOr<Job> Start(size_t first, size_t end, const std::vector<int>& devices,
                                   absl::Duration timeout);

  Job(Job&&) = default;
  Job& operator=(Job&&) = delete;
  // Kills the ranks that have not ended.
  ~Job();

  // What the ranks' next check comes to. After a failure the job is of no further use.
  Finding Next();
  // Gives the ranks time to leave their groups, after their last check.
  void Finish();

 private:
  explicit Job(absl::Duration timeout) : timeout_(timeout) {}

  absl::Duration timeout_;
  std::vector<std::unique_ptr<ChildProcess>> ranks_;
};

}  // namespace symm::ctl::doctor

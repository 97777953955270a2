// Keeps the output of a failed call from reaching the ranks of other groups.
//
// Once a failed call's hold is released, the work behind it runs on undefined data, and a call of
// another group would send that to peers who have been told nothing. So before the release, each
// group on the device that may have a call queued is aborted on its board, where a kernel looks
// before it sends anything. The host cannot see which streams wait for which, so a call counts as
// queued if it has not ended after a short grace.
//
// Those calls then end with the failed one, so that releasing a group always lets its stream go on.
// Later replays and kernels of their groups hold, and so does a call that was running already: it
// was not behind the failed one, and its reader has not been told.
#pragma once

#include <memory>
#include <vector>

#include "client/src/session/failure/failure_reporter.h"
#include "client/src/session/group/rendezvous.h"

namespace symm::client {

// One member's part in that, on both sides, for as long as it lives. Thread-safe.
class Containment : public std::enable_shared_from_this<Containment> {
 public:
  static std::shared_ptr<Containment> Start(LocalRank self,
                                            std::shared_ptr<FailureReporter> reporter,
                                            std::shared_ptr<Queue> queue,
                                            std::shared_ptr<const Allocation> scratch);
  Containment(const Containment&) = delete;
  Containment& operator=(const Containment&) = delete;
  ~Containment();

 private:
  struct All;
  class Suspects;

  Containment(LocalRank self, std::shared_ptr<FailureReporter> reporter,
              std::shared_ptr<Queue> queue, std::shared_ptr<const Allocation> scratch);

  // Whether `other` could pass this member's output on to ranks outside its group.
  bool CanSpreadTo(const Containment& other) const;
  std::vector<std::shared_ptr<Containment>> Neighbors() const;

  // For the member that is to be released. Gives what its error must add, if anything.
  std::string Contain();
  void FailQueued(Suspects& suspects, const std::string& cause) const;

  // For the others.
  absl::Status AbortOnBoard() const;
  void AbortAtDaemon() const;
  void LetQueuedCallsEnd() const;

  const LocalRank self_;
  const std::shared_ptr<FailureReporter> reporter_;
  const std::shared_ptr<Queue> queue_;
  const std::shared_ptr<const Allocation> scratch_;
};

}  // namespace symm::client

// Waiting on the host for a process group's work. CUDA's own waits would block behind a failed
// call.
#pragma once

#include "client/python/shim/failure/registry.h"

namespace symm::shim {

// Work that had been issued at some moment.
class PendingWork {
 public:
  PendingWork() = default;
  // Their calls, and what their GPUs' current streams have.
  explicit PendingWork(const Participants& participants);

  void Add(Condition mark) { marks_.push_back(std::move(mark)); }
  bool Ended();

 private:
  std::vector<Condition> marks_;
};

// The library's calls on the group, on any stream. It has ended once the group has been idle.
Condition MarkGroup(std::shared_ptr<const Group> group);

// Raises the process group's failure, and fails it after a positive `timeout`. Ctrl-C ends only
// the wait. The caller must call RaiseUnheard afterwards, for other process groups.
void AwaitWork(FailureDomain& domain, std::string_view what, milliseconds timeout,
               const Condition& done);
// For the current stream's work so far. It raises for other process groups too.
void AwaitStream(FailureDomain& domain, c10::Device device);
// The same, between two launches that make up one call. Whatever it raises, the
// process group fails.
void AwaitWithinCall(FailureDomain& domain, c10::Device device);
// symm.torch.synchronize.
void Synchronize(const DomainPtr& domain);
// symm.torch.check.
void CheckCalls(FailureDomain& domain);

}  // namespace symm::shim

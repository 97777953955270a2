// This process's process groups that use symm, from their start until nothing is left to report.
// Thread-safe.
#pragma once

#include "client/python/shim/failure/failure_domain.h"

namespace symm::shim {

inline constexpr const char* kEarlierFailure = "symm: an earlier call has failed: ";

// A part of a process group that has work or resources of its own.
class Participant {
 public:
  virtual ~Participant() = default;

  // Its calls so far.
  virtual std::vector<Condition> Mark() { return {}; }
  // Whose current stream may have more: graph replays, and the program's own kernels.
  virtual std::optional<c10::Device> gpu() { return std::nullopt; }

  // Closing starts with this, and then waits for the calls so far.
  virtual void StopReceiving() {}
  // Whether it has messages that their receivers may yet take. Called until closing ends.
  virtual bool IsDelivering() { return false; }
  // Ends the waits that aborting the domain's groups does not.
  virtual void Abort() {}
  // Joins its threads, which end once the calls have finished or been aborted.
  virtual void StopThreads() {}
  // Gives everything back. Only if it is `orderly` may it wait for a peer.
  virtual void Close(bool orderly) = 0;
};

using Participants = std::vector<std::shared_ptr<Participant>>;

void Register(const DomainPtr& domain, std::shared_ptr<Participant> participant);
std::vector<DomainPtr> RegisteredDomains();
Participants ParticipantsOf(const DomainPtr& domain);
// For whoever closes them. The next caller gets none.
Participants TakeParticipants(const DomainPtr& domain);

// For a wait on a GPU, which another process group's failed call may be holding up. The caller
// must call RaiseUnheard afterwards.
void ReleaseHeldStreams(const FailureDomain* except);
// The failures, of process groups that have been released or closed, that nobody has heard of.
std::string TakeAllUnheard();
void RaiseUnheard();

}  // namespace symm::shim

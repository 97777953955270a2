#include "client/src/session/failure_reporter.h"

#include "platform/text.h"

namespace symm::client {

FailureReporter::FailureReporter(std::shared_ptr<SharedMapping> page, std::string group, Hold hold)
    : page_(std::move(page)), group_(std::move(group)), hold_(hold) {
  if (hold == Hold::kNever) Release();
}

Verdict FailureReporter::Peek() {
  Verdict now = ReadVerdict(page());
  if (now.status.ok()) return now;
  const std::scoped_lock lock(mutex_);
  if (verdict_.status.ok())
    verdict_ = {Annotate(now.status, "group " + Quote(group_)), now.culprit};
  return verdict_;
}

Verdict FailureReporter::Report() {
  Verdict verdict = Peek();
  if (!verdict.status.ok()) NoteReported();
  return verdict;
}

Verdict FailureReporter::ReportRanks() {
  if (HasFailed(page())) return Report();
  const Verdict loss = FindLoss(page());
  if (!loss.status.ok()) NoteReported();
  return {Annotate(loss.status, "group " + Quote(group_)), loss.culprit};
}

void FailureReporter::Release() {
  reported_ = true;
  if (!released_.exchange(true)) ++std::atomic_ref(page().release);
}

bool FailureReporter::Unreported() const {
  return !reported_ && abi::LoadWord(page().failure.cause) != abi::Cause::kNone;
}

void FailureReporter::NoteReported() {
  reported_ = true;
  if (hold_ != Hold::kUntilAbort) Release();
}

}  // namespace symm::client

#include "client/src/session/failure/failure_reporter.h"

#include <absl/strings/str_cat.h>

#include "platform/text.h"

namespace symm::client {

FailureReporter::FailureReporter(std::shared_ptr<SharedMapping> page, std::string group, Hold hold)
    : page_(std::move(page)), group_(std::move(group)), hold_(hold) {
  if (hold == Hold::kNever) Release();
}

GroupStatus FailureReporter::Peek() {
  GroupStatus now = ReadGroupStatus(page());
  if (now.status.ok()) return now;
  const MutexLock lock(mutex_);
  if (first_failure_.status.ok())
    first_failure_ = {Annotate(now.status, "group " + Quote(group_)), now.culprit};
  return first_failure_;
}

GroupStatus FailureReporter::Report() {
  GroupStatus state = Peek();
  if (state.status.ok()) return state;
  NoteReported();
  return WithConsequences(state);
}

GroupStatus FailureReporter::ReportRanks() {
  if (HasFailed(page())) return Report();
  const GroupStatus loss = FindLoss(page());
  if (loss.status.ok()) return {};
  NoteReported();
  return WithConsequences({Annotate(loss.status, "group " + Quote(group_)), loss.culprit});
}

void FailureReporter::Release() {
  reported_ = true;
  const MutexLock lock(release_mutex_);
  if (released_) return;
  Contain();
  released_ = true;
  ++release();
}

void FailureReporter::BeforeReleasing(std::function<std::string()> contain) {
  const MutexLock lock(release_mutex_);
  contain_ = std::move(contain);
}

// A listener that leaves after the last look at their count sees `lifted_`, and the failure.
void FailureReporter::ServeListeners() {
  const MutexLock lock(release_mutex_);
  if (!KeepsListenersWaiting()) return;
  Contain();
  lifted_ = true;
  if (listeners_ == 0) {
    lifted_ = false;
    return;
  }
  was_lifted_ = true;
  ++release();
}

void FailureReporter::HoldAgain() {
  const MutexLock lock(release_mutex_);
  if (listeners_ == 0 && lifted_.exchange(false)) --release();
}

void FailureReporter::Contain() {
  const abi::StatusPage& now = page();
  const bool holds = abi::LoadWord(now.release) == 0 && abi::LoadWord(now.trap) == 0;
  if (!holds || contain_ == nullptr) return;
  const std::string consequences = contain_();
  const MutexLock lock(mutex_);
  consequences_ += consequences;
}

GroupStatus FailureReporter::WithConsequences(const GroupStatus& state) {
  const MutexLock lock(mutex_);
  return {{state.status.code(), absl::StrCat(state.status.message(), consequences_)},
          state.culprit};
}

void FailureReporter::AbortBehind(int rank, std::string_view cause) {
  const MutexLock lock(mutex_);
  if (HasFailed(page())) return;
  first_failure_ = {
      Error(absl::StatusCode::kCancelled,
            "group %s: rank %d aborted the group, because it may have had a call queued "
            "behind a failed one (%s)",
            Quote(group_), rank, cause),
      rank};
  abi::StoreWord(page().abort, rank + 1);
}

void FailureReporter::NoteReported() {
  reported_ = true;
  if (hold_ != Hold::kUntilAbort) Release();
}

}  // namespace symm::client

#include "client/nccl/launch/batch.h"

#include <pthread.h>

#include "client/nccl/api/entries.h"
#include "client/nccl/handover/real_nccl.h"
#include "client/nccl/launch/schedule.h"

namespace symm::nccl {
namespace {

// NCCL drops a group's calls when its end fails, as it does for an estimate that is not
// initialised. One that is too old to have estimates can only launch them.
void DropRealGroup() {
  try {
    size_t estimate[8] = {};
    SYMM_REAL(GroupSimulateEnd)(estimate);
  } catch (const Failure&) {
    SYMM_REAL(GroupEnd)();
  }
}

}  // namespace

// A thread_local object would be gone when a static destructor destroys a communicator.
Batch& Batch::OfThisThread() {
  static const pthread_key_t key = [] {
    pthread_key_t made = 0;
    pthread_key_create(&made, [](void* batch) { delete static_cast<Batch*>(batch); });
    return made;
  }();
  if (pthread_getspecific(key) == nullptr) pthread_setspecific(key, new Batch);
  return *static_cast<Batch*>(pthread_getspecific(key));
}

NcclResult Batch::Close() {
  if (depth_ == 0)
    Throw(kNcclInvalidUsage, "this thread is in no group: call ncclGroupStart first");
  if (--depth_ > 0) return kNcclSuccess;
  const Batch closed = std::exchange(*this, {});
  bool real_is_open = closed.real_;
  NcclResult real_result = kNcclSuccess;
  try {
    if (closed.failure_.has_value()) throw *closed.failure_;
    if (!closed.calls_.empty()) LaunchTogether(closed.calls_);
    if (std::exchange(real_is_open, false)) real_result = SYMM_CALL_REAL(GroupEnd);
  } catch (...) {
    if (real_is_open) DropRealGroup();
    for (const SetUp& set_up : closed.set_ups_) set_up.undo();
    throw;
  }
  if (closed.set_ups_.empty() || RunTogether(closed.set_ups_) == kNcclSuccess) return real_result;
  return kNcclInProgress;
}

void Batch::IncludeReal() {
  if (depth_ == 0 || real_) return;
  SYMM_CALL_REAL(GroupStart);
  real_ = true;
}

NcclResult Batch::Simulate(void* estimate) {
  if (--depth_ > 0) return kNcclSuccess;
  real_ = false;
  return SYMM_CALL_REAL(GroupSimulateEnd, estimate);
}

NcclResult Batch::Add(NcclCall call) {
  if (depth_ == 0) {
    Launch({&call, 1}, call.stream);
  } else {
    calls_.push_back(std::move(call));
  }
  return kNcclSuccess;
}

NcclResult Batch::Add(SetUp set_up) {
  Open();
  set_ups_.push_back(std::move(set_up));
  return Close();
}

void Batch::Spoil(const Failure& failure) {
  if (depth_ > 0 && !failure_.has_value()) failure_ = failure;
}

NcclResult GroupStart() {
  Batch::OfThisThread().Open();
  return kNcclSuccess;
}

NcclResult GroupEnd() { return Batch::OfThisThread().Close(); }

NcclResult GroupSimulateEnd(void* estimate) {
  if (Batch::OfThisThread().OnlyReal()) return Batch::OfThisThread().Simulate(estimate);
  const Failure refusal(kNcclInvalidUsage,
                        "symm has no estimate of a group's time; its calls have been dropped");
  Batch::OfThisThread().Spoil(refusal);
  Batch::OfThisThread().Close();
  throw Failure(refusal);
}

}  // namespace symm::nccl

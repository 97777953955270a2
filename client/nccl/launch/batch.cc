#include "client/nccl/launch/batch.h"

#include <pthread.h>

#include "client/nccl/api/entries.h"
#include "client/nccl/launch/schedule.h"

namespace symm::nccl {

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
  try {
    if (closed.failure_.has_value()) throw *closed.failure_;
    if (!closed.calls_.empty()) LaunchTogether(closed.calls_);
  } catch (...) {
    for (const SetUp& set_up : closed.set_ups_) set_up.undo();
    throw;
  }
  return closed.set_ups_.empty() ? kNcclSuccess : RunTogether(closed.set_ups_);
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

NcclResult GroupSimulateEnd(void* /*estimate*/) {
  const Failure refusal(kNcclInvalidUsage,
                        "symm has no estimate of a group's time; its calls have been dropped");
  Batch::OfThisThread().Spoil(refusal);
  Batch::OfThisThread().Close();
  throw Failure(refusal);
}

}  // namespace symm::nccl

#include "client/nccl/handover/real_communicator.h"

#include <atomic>
#include <thread>

#include "client/nccl/communicator/errors.h"
#include "client/nccl/handover/real_nccl.h"

namespace symm::nccl {
namespace {

constexpr std::chrono::milliseconds kProgressInterval{1};

}  // namespace

// An abort frees the real communicator, so it waits for a call that returns soon anyway. One that
// blocks is the abort's to interrupt, as it would be without symm.
void RealCommunicator::Use(const std::function<void()>& call) {
  const ScopedContext scope(context_.primary().cuda, context_.primary().context);
  MutexLock lock(mutex_);
  if (ended_) Throw(kNcclRemoteError, "the communicator was aborted or destroyed");
  if (blocking_) lock.Unlock();
  call();
}

NcclResult RealCommunicator::State() {
  const MutexLock lock(mutex_);
  if (ended_) Throw(kNcclRemoteError, "the communicator was aborted or destroyed");
  NcclResult state = kNcclSuccess;
  SYMM_CALL_REAL(CommGetAsyncError, handle_, &state);
  return RealNccl::Load().Check(state);
}

void RealCommunicator::AwaitReady(const CheckWanted& check) {
  for (; State() == kNcclInProgress; std::this_thread::sleep_for(kProgressInterval)) check();
}

void RealCommunicator::Create(const NcclId& id, const void* config, const CheckWanted& check) {
  Use([&] {
    SYMM_CALL_REAL(CommInitRankConfig, &handle_, roster_.size(), id, roster_.rank, config);
  });
  AwaitReady(check);
}

void RealCommunicator::CreateChild(RealCommunicator* child, const Derive& derive) {
  // The real NCCL writes there from its own thread, until the parent is ready or has been aborted.
  void** made = child != nullptr ? &child->handle_ : &no_child_;
  Use([&] { derive(handle_, made); });
  // A parent that blocks may have failed earlier, which is the usual reason for a shrink.
  if (!blocking_) AwaitReady([] {});
  if (child == nullptr) return;
  for (; std::atomic_ref(*made).load() == nullptr; std::this_thread::sleep_for(kProgressInterval))
    State();
  child->AwaitReady([] {});
}

std::pair<std::shared_future<void>, std::shared_ptr<std::promise<void>>>
RealCommunicator::TakeTurn() {
  auto turn = std::make_shared<std::promise<void>>();
  const MutexLock lock(mutex_);
  return {std::exchange(last_turn_, turn->get_future().share()), turn};
}

std::optional<Failure> RealCommunicator::End(bool abort) {
  const ScopedContext scope(context_.primary().cuda, context_.primary().context);
  const MutexLock lock(mutex_);
  if (std::exchange(ended_, true) || handle_ == nullptr) return std::nullopt;
  try {
    RealNccl::Load().Check((abort ? SYMM_REAL(CommAbort) : SYMM_REAL(CommDestroy))(handle_));
    return std::nullopt;
  } catch (const Failure& failure) {
    return failure;
  }
}

}  // namespace symm::nccl

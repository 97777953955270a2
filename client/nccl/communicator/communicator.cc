#include "client/nccl/communicator/communicator.h"

#include <climits>
#include <thread>

#include "platform/environment.h"
#include "platform/handle_table.h"

namespace symm::nccl {
namespace {

constexpr std::chrono::microseconds kPollInterval{100};
constexpr const char* kGivenUp = "its communicator was aborted or destroyed";
constexpr int kFirstOwnOp = 5;

// Differs between communicators, so that one does not take another's.
int NewOp() {
  static std::atomic<uint32_t> count{0};
  return kFirstOwnOp + static_cast<int>(count++ % (INT_MAX - kFirstOwnOp));
}

}  // namespace

void Communicator::EndSetUp(const std::optional<Failure>& failure) {
  const MutexLock lock(mutex_);
  if (!failure_.has_value()) failure_ = failure;
  --set_ups_;
}

void Communicator::SetPendingJoin(const std::shared_ptr<PendingGroup>& pending) {
  const MutexLock lock(mutex_);
  pending_join_ = pending;
  if (left_) pending->Cancel(kGivenUp);
}

void Communicator::CheckWanted() const {
  const MutexLock lock(mutex_);
  if (left_) Throw(kNcclRemoteError, "the communicator was aborted or destroyed");
}

void Communicator::Adopt(const std::shared_ptr<RealCommunicator>& real) {
  MutexLock lock(mutex_);
  if (left_) {
    lock.Unlock();
    return real->Abort();
  }
  real_ = real;
  handed_over_ = true;
}

void Communicator::Adopt(Group group) {
  if (!env::Get(env::kTimeout).has_value())
    ThrowIfFailed(symm_group_set_timeout(group.get(), SYMM_NO_DEADLINE));
  const MutexLock lock(mutex_);
  if (left_) return group.Abort();
  info_ = group.info();
  context_ = std::make_unique<GpuContext>(device_);
  ThrowIfFailed(symm_stream_create(device_, &own_stream_));
  group_ = group.release();
  created_ = true;
}

NcclResult Communicator::State() const {
  const MutexLock lock(mutex_);
  if (failure_.has_value()) return Report(*failure_);
  if (set_ups_ > 0) return kNcclInProgress;
  if (left_ || revoked_) return kNcclSuccess;
  try {
    if (handed_over_) return real_->State();
    if (created_) ThrowIfFailed(symm_group_check(group_, nullptr));
    return kNcclSuccess;
  } catch (const std::exception&) {
    return Report(Caught());
  }
}

void Communicator::CheckCreated() const {
  if (created_) return;
  const MutexLock lock(mutex_);
  if (failure_.has_value()) throw failure_->In("the communicator could not be created");
  Require(created_,
          "the communicator is not ready: end the group, and wait until "
          "ncclCommGetAsyncError gives ncclSuccess");
}

void Communicator::CheckOpen() const {
  CheckCreated();
  if (closed_)
    Throw(kNcclInvalidUsage, "the communicator has been %s", revoked_ ? "revoked" : "finalised");
}

bool Communicator::Idle() const {
  int32_t idle = 1;
  if (created_) symm_group_is_idle(group_, &idle);
  return idle != 0;
}

bool Communicator::HasFailed() const {
  int32_t failed = 0;
  if (created_) symm_group_has_failed(group_, &failed);
  return failed != 0;
}

// Nothing shows whether an unordered replay has ended.
bool Communicator::MayBeRunning() const {
  return (config_.flags & SYMM_GROUP_UNORDERED_REPLAYS) != 0 || HasFailed() || !Idle();
}

void Communicator::Finalize() {
  closed_ = true;
  while (!Idle() && !HasFailed()) std::this_thread::sleep_for(kPollInterval);
  if (config_.blocking && !revoked_) ThrowIfFailed(symm_group_check(group_, nullptr));
}

void Communicator::Revoke() {
  revoked_ = closed_ = true;
  if (MayBeRunning()) symm_group_abort(group_);
  while (!Idle()) std::this_thread::sleep_for(kPollInterval);
}

void Communicator::Interrupt() {
  if (created_ && (set_ups_ > 0 || MayBeRunning())) symm_group_abort(group_);
}

std::optional<Failure> Communicator::Leave() {
  MutexLock lock(mutex_);
  if (std::exchange(left_, true)) return std::nullopt;
  if (!created_) {
    if (const auto pending = pending_join_.lock()) pending->Cancel(kGivenUp);
    return std::nullopt;
  }
  closed_ = true;
  symmetric_windows_.clear();
  auto registrations = std::exchange(registrations_, {});
  lock.Unlock();
  registrations.clear();
  std::optional<Failure> unheard;
  try {
    ThrowIfFailed(symm_group_leave(group_));
  } catch (const Exception& error) {
    // The rank is given up whatever the result, and a daemon that has gone needs no telling.
    if (detail::IsCallFailure(error.result())) unheard = Caught();
  }
  if (!context_->primary().WasReset()) symm_stream_destroy(device_, own_stream_);
  return unheard;
}

std::string Communicator::NameOfNext(const std::string& purpose) const {
  const MutexLock lock(mutex_);
  const auto made = successors_.find(purpose);
  return absl::StrFormat("nccl-%d-%s.%d", handed_over_ ? real_->roster().key : info_.id, purpose,
                         made == successors_.end() ? 1 : made->second + 1);
}

std::string Communicator::TakeName(const std::string& purpose) {
  std::string name = NameOfNext(purpose);
  const MutexLock lock(mutex_);
  ++successors_[purpose];
  return name;
}

int Communicator::AddWeight(const Weight& weight) {
  const MutexLock lock(mutex_);
  return weights_.insert_or_assign(NewOp(), weight).first->first;
}

Weight Communicator::FindWeight(int op) const {
  const MutexLock lock(mutex_);
  const auto found = weights_.find(op);
  Require(found != weights_.end(),
          "reduction %d is not one that ncclRedOpCreatePreMulSum made for "
          "this communicator, or has been destroyed",
          op);
  return found->second;
}

void Communicator::RemoveWeight(int op) {
  FindWeight(op);
  const MutexLock lock(mutex_);
  weights_.erase(op);
}

void* Communicator::Add(Registration registration) {
  void* handle = reinterpret_cast<void*>(NextHandleValue());
  const MutexLock lock(mutex_);
  registrations_.emplace(handle, std::make_shared<Registration>(std::move(registration)));
  return handle;
}

std::shared_ptr<Registration> Communicator::Find(const void* handle) const {
  const MutexLock lock(mutex_);
  const auto found = registrations_.find(handle);
  Require(found != registrations_.end(), "%p is not registered with this communicator", handle);
  return found->second;
}

void Communicator::SetWindow(const void* handle, std::shared_ptr<Window> window) {
  const MutexLock lock(mutex_);
  const auto found = registrations_.find(handle);
  if (found == registrations_.end()) return;
  found->second->window = std::move(window);
  if (!found->second->symmetric) return;
  // Rendezvous may end in any order, and every rank must find the same one of two that overlap.
  const auto number = [](const Registration* each) { return each->window->info().number; };
  const Registration* added = found->second.get();
  symmetric_windows_.insert(std::ranges::upper_bound(symmetric_windows_, number(added), {}, number),
                            added);
}

std::shared_ptr<Registration> Communicator::Take(const void* handle) {
  const MutexLock lock(mutex_);
  auto entry = registrations_.extract(handle);
  if (entry.empty()) return nullptr;
  std::erase(symmetric_windows_, entry.mapped().get());
  return std::move(entry.mapped());
}

std::optional<symm_operand_t> Communicator::InWindow(const void* data, size_t bytes) const {
  const MutexLock lock(mutex_);
  for (const Registration* each : symmetric_windows_) {
    const uint64_t offset =
        reinterpret_cast<uint64_t>(data) - reinterpret_cast<uint64_t>(each->data);
    if (offset < each->bytes && bytes <= each->bytes - offset)
      return symm_in_window(each->window->get(), offset);
  }
  return std::nullopt;
}

}  // namespace symm::nccl

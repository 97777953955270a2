#include "client/src/session/connection/cancellation.h"

#include <absl/cleanup/cleanup.h>

#include "client/src/session/connection/connection.h"
#include "platform/random.h"
#include "proto/rules.h"

namespace symm::client {
namespace {

thread_local Cancellation* current_cancellation = nullptr;

absl::Status Catching(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::exception& error) {
    return FromException(error);
  }
}

}  // namespace

Cancellation::Cancellation(std::shared_ptr<Connection> connection, Withdrawal withdrawal)
    : connection_(std::move(connection)), withdrawal_(std::move(withdrawal)) {
  RenewKey();
}

Cancellation* Cancellation::Current() { return current_cancellation; }

absl::Status Cancellation::CheckCurrent() {
  if (current_cancellation == nullptr) return absl::OkStatus();
  const MutexLock lock(current_cancellation->mutex_);
  return current_cancellation->cause_;
}

absl::Status Cancellation::Run(absl::FunctionRef<absl::Status()> work) {
  current_cancellation = this;
  const absl::Cleanup finish = [] { current_cancellation = nullptr; };
  absl::Status outcome = Catching(work);
  {
    const MutexLock lock(mutex_);
    over_ = true;
    // A window that every rank has confirmed stands.
    if (!cause_.ok() && (!outcome.ok() || withdrawal_.kind() != Withdrawal::RENDEZVOUS))
      outcome = cause_;
  }
  // Also after Cancel, whose packet may have gone to an earlier daemon, or had an earlier key.
  if (!outcome.ok()) Withdraw(outcome);
  return outcome;
}

void Cancellation::Cancel(const absl::Status& cause) {
  {
    const MutexLock lock(mutex_);
    if (over_ || !cause_.ok()) return;
    cause_ = cause;
  }
  Withdraw(cause);
}

void Cancellation::Withdraw(const absl::Status& cause) {
  MutexLock lock(mutex_);
  Withdrawal withdrawal = withdrawal_;
  ToProto(cause_.ok() ? cause : cause_, withdrawal.mutable_cause());
  lock.Unlock();
  connection_->Withdraw(withdrawal);
}

uint64_t Cancellation::key() const {
  const MutexLock lock(mutex_);
  return withdrawal_.key();
}

void Cancellation::RenewKey() {
  const MutexLock lock(mutex_);
  withdrawal_.set_key(RandomKey());
}

}  // namespace symm::client

#include "client/src/session/connection.h"

#include <absl/time/clock.h>

#include "client/src/session/cancellation.h"
#include "platform/environment.h"
#include "platform/running_time.h"
#include "platform/text.h"

namespace symm::client {

using std::chrono::milliseconds;

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(const DaemonChoice& choice) {
  SYMM_ASSIGN_OR_RETURN(Found found, FindDaemon(choice));
  return std::unique_ptr<Connection>(new Connection(std::move(found)));
}

Connection::Connection(Found found)
    : address_(std::move(found.address)),
      reopen_(std::move(found.reopen)),
      across_nodes_(found.link->across_nodes()),
      link_(std::move(found.link)),
      thread_([this](const std::stop_token& stop) { Keep(stop); }) {}

Connection::~Connection() {
  thread_.request_stop();
  StopWaiting();
  const std::scoped_lock lock(mutex_);
  if (link_ != nullptr) link_->HangUp(/*farewell=*/!lingers_);
}

std::shared_ptr<Link> Connection::Current() {
  const std::scoped_lock lock(mutex_);
  return link_ != nullptr && !link_->broken() ? link_ : nullptr;
}

void Connection::Withdraw(const v1::ChannelRequest::Withdraw& withdrawal) {
  std::unique_lock lock(mutex_);
  if (link_ == nullptr) {
    withdrawals_.push_back(withdrawal);
    return;
  }
  const std::shared_ptr<Link> link = link_;
  lock.unlock();
  link->Withdraw(withdrawal).IgnoreError();
}

absl::StatusOr<std::shared_ptr<Link>> Connection::Await() {
  SYMM_RETURN_IF_ERROR(Cancellation::CheckCurrent());
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return link_ == nullptr || !link_->broken(); });
  // A daemon of another release, or of another user, will not change its mind.
  const auto refused = [&] {
    return absl::IsUnimplemented(obstacle_) || absl::IsPermissionDenied(obstacle_);
  };
  const absl::Duration left = lost_at_ + address_.patience - absl::Now();
  for (RunningTime clock; link_ == nullptr && !refused() && clock.Elapsed() < left;) {
    changed_.wait_for(lock, absl::ToChronoNanoseconds(RunningTime::kTick));
    SYMM_RETURN_IF_ERROR(Cancellation::CheckCurrent());
  }
  if (link_ != nullptr) return link_;
  const std::string lost = "lost the connection to symmd in " + Quote(address_.runtime_dir);
  if (refused()) return Annotate(obstacle_, lost + ", and cannot use the one there now");
  return Error(absl::StatusCode::kUnavailable, "%s, and it was not back within %s (%s)%s%s", lost,
               HumanDuration(address_.patience), env::kDaemonTimeout, obstacle_.ok() ? "" : ": ",
               obstacle_.message());
}

void Connection::Keep(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (link_ != nullptr && !stop.stop_requested()) {
    std::shared_ptr<Link> link = link_;
    lock.unlock();
    link->AwaitHangUp(absl::InfiniteFuture());
    lock.lock();
    link_ = nullptr;
    lost_at_ = absl::Now();
    obstacle_ = absl::OkStatus();
    changed_.notify_all();
    lock.unlock();
    link = nullptr;
    link = Reconnect(stop);
    lock.lock();
    while (link != nullptr && !withdrawals_.empty()) {
      const auto withdrawals = std::exchange(withdrawals_, {});
      lock.unlock();
      for (const auto& withdrawal : withdrawals) link->Withdraw(withdrawal).IgnoreError();
      lock.lock();
    }
    link_ = std::move(link);
    changed_.notify_all();
  }
}

std::shared_ptr<Link> Connection::Reconnect(const std::stop_token& stop) {
  constexpr milliseconds kLongestRest(200);
  for (milliseconds rest(2); !stop.stop_requested();
       rest = std::min(rest + (rest / 2), kLongestRest)) {
    absl::Status status;
    try {
      absl::StatusOr<std::unique_ptr<Link>> link = reopen_();
      status = link.ok() ? holdings_.Announce(**link, stop) : link.status();
      if (status.ok()) return *std::move(link);
    } catch (const std::exception& error) {
      status = FromException(error);
    }
    std::unique_lock lock(mutex_);
    withdrawals_.clear();
    obstacle_ = status;
    changed_.notify_all();
    changed_.wait_for(lock, stop, rest, [] { return false; });
  }
  return nullptr;
}

}  // namespace symm::client

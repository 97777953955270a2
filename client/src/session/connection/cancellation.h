#pragma once

#include <absl/functional/function_ref.h>

#include <memory>

#include "platform/mutex.h"
#include "platform/status.h"
#include "symm/v1/channel.pb.h"

namespace symm::client {

class Connection;

// Lets a rank give up one set-up, and makes sure that its peers hear why. Thread-safe.
//
// A set-up runs on one thread, from Run. Each wait for the daemon on that thread looks here.
class Cancellation {
 public:
  using Withdrawal = v1::ChannelRequest::Withdraw;

  // `withdrawal` names the set-up. Its key and its cause are filled in here.
  Cancellation(std::shared_ptr<Connection> connection, Withdrawal withdrawal);

  // That of the set-up which this thread is running, or null.
  static Cancellation* Current();
  // Why that set-up has been cancelled; OK if it has not, or there is none.
  static absl::Status CheckCurrent();

  // However `work` fails, the rank withdraws. If it succeeds though cancelled, a new group is an
  // error all the same, and for the caller to leave: the daemon has removed its rank.
  absl::Status Run(absl::FunctionRef<absl::Status()> work);
  // Only the first cause counts, and none once Run has returned.
  void Cancel(const absl::Status& cause);
  // Tells the peers of a failure sooner than Run would.
  void Withdraw(const absl::Status& cause);

  // For the request that the set-up starts with.
  uint64_t key() const;
  // For a set-up that starts again.
  void RenewKey();

 private:
  const std::shared_ptr<Connection> connection_;
  mutable Mutex mutex_;
  Withdrawal withdrawal_ SYMM_GUARDED_BY(mutex_);
  absl::Status cause_ SYMM_GUARDED_BY(mutex_);
  bool over_ SYMM_GUARDED_BY(mutex_) = false;
};

}  // namespace symm::client

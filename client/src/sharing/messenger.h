#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "client/src/session/connection/connection.h"
#include "client/src/sharing/wakeup.h"
#include "platform/mutex.h"
#include "symm/v1/exports.pb.h"

namespace symm::client {

// By rank. Null for the rank itself, and for those that have said nothing.
using PeerStates = std::vector<std::shared_ptr<const v1::ExportState>>;

// Of one rank's offers, by ID.
using ExportDescriptors = std::map<uint64_t, std::shared_ptr<const GuardedFd>>;

// Keeps the daemon told of one rank's latest state, and hears the other ranks', on a thread of its
// own. No call waits for the daemon. Thread-safe.
class Messenger {
 public:
  // `wakeup` is signalled after each answer. Throws if no thread can be started.
  Messenger(Connection& connection, v1::MemberId member, int size, std::shared_ptr<Wakeup> wakeup);

  // After this, the connection may go.
  void Stop() { thread_ = {}; }

  void Send(v1::ExportState state, ExportDescriptors descriptors);
  PeerStates peers() const;
  // Of an offer in one of those states, once. Null if it could not be had, or has ended.
  std::shared_ptr<const GuardedFd> TakeDescriptor(int owner, uint64_t id);
  // From now on it keeps none of those.
  void DropDescriptors();
  // Whether the daemon has turned a state down.
  bool refused() const { return refused_; }

 private:
  void Work(const std::stop_token& stop);
  // Until the daemon answers, or there is a newer state. Gives whether to go on at once.
  bool Exchange(const std::stop_token& stop);
  // Gives the request tickets for those that this stub's daemon lacks.
  void Deposit(DaemonStub& stub, const ExportDescriptors& descriptors);
  // Fetches the descriptors of its new offers first. Gives false if the stub has broken.
  bool Accept(DaemonStub& stub, int rank, v1::ExportState news);

  Connection& connection_;
  const std::shared_ptr<Wakeup> wakeup_;
  std::atomic<bool> refused_{false};

  // Its thread's.
  v1::ExportsRequest request_;
  std::weak_ptr<DaemonStub> stub_;
  std::shared_ptr<const v1::ExportState> delivered_;  // To that stub's daemon.
  std::set<uint64_t> deposited_;                      // Likewise.

  mutable Mutex mutex_;
  std::shared_ptr<const v1::ExportState> state_ SYMM_GUARDED_BY(mutex_) =
      std::make_shared<v1::ExportState>();
  ExportDescriptors descriptors_ SYMM_GUARDED_BY(mutex_);  // Of that state.
  std::stop_source call_ SYMM_GUARDED_BY(mutex_);          // Ends the call under way.
  PeerStates peers_ SYMM_GUARDED_BY(mutex_);
  std::vector<ExportDescriptors> fetched_ SYMM_GUARDED_BY(mutex_);  // By rank.
  bool drops_descriptors_ SYMM_GUARDED_BY(mutex_) = false;
  std::condition_variable_any changed_;
  std::jthread thread_;
};

}  // namespace symm::client

#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "client/src/session/connection.h"
#include "client/src/sharing/wakeup.h"
#include "symm/v1/exports.pb.h"

namespace symm::client {

// By rank. Null for the rank itself, and for those that have said nothing.
using PeerStates = std::vector<std::shared_ptr<const v1::ExportState>>;

// Keeps the daemon told of one rank's latest state, and hears the other ranks', on a thread of its
// own. No call waits for the daemon. Thread-safe.
class Messenger {
 public:
  // `wakeup` is signalled after each answer.
  Messenger(Connection& connection, v1::MemberId member, int size, std::shared_ptr<Wakeup> wakeup);

  // Throws if no thread can be started.
  void Start();
  // After this, the connection may go.
  void Stop();

  void Send(v1::ExportState state);
  PeerStates peers() const;
  // Whether the daemon has turned a state down.
  bool refused() const { return refused_; }

 private:
  void Work(const std::stop_token& stop);
  // Until the daemon answers, or there is a newer state. Gives whether to go on at once.
  bool Exchange(const std::stop_token& stop);

  Connection& connection_;
  const std::shared_ptr<Wakeup> wakeup_;
  std::atomic<bool> refused_{false};

  // Its thread's.
  v1::ExportsRequest request_;
  std::weak_ptr<Link> link_;
  std::shared_ptr<const v1::ExportState> delivered_;  // To that link's daemon.

  mutable std::mutex mutex_;  // Guards the next three.
  std::shared_ptr<const v1::ExportState> state_ = std::make_shared<v1::ExportState>();
  std::stop_source call_;  // Ends the call under way.
  PeerStates peers_;
  std::condition_variable_any changed_;
  std::jthread thread_;
};

}  // namespace symm::client

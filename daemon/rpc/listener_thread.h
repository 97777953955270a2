#pragma once

#include <atomic>
#include <thread>

#include "daemon/rpc/acceptor.h"
#include "daemon/rpc/clock.h"

namespace symm::daemon {

// Accepts one listener's connections, on a thread and an event loop of its own.
class ListenerThread {
 public:
  // `tend` is called before each poll, and returns when to call it again.
  absl::Status Start(int listener, const std::function<void(UniqueFd)>& adopt,
                     const std::function<absl::Time(absl::Time now)>& tend) {
    SYMM_RETURN_IF_ERROR(loop_.status());
    thread_ = std::jthread([=, this](const std::stop_token& stop) {
      const std::stop_callback wake(stop, [this] { loop_.Wake(); });
      Acceptor acceptor(loop_, listener, adopt);
      while (!stop.stop_requested()) {
        if (listener_is_new_.exchange(false)) acceptor.Reset();
        const absl::Time now = Now();
        loop_.Poll(std::min(acceptor.Resume(now), tend(now)) - now);
      }
    });
    return absl::OkStatus();
  }
  void Stop() { thread_ = {}; }

  // As Acceptor::Reset, from any thread.
  void ResetListener() {
    listener_is_new_ = true;
    loop_.Wake();
  }
  // For the thread itself, until it has stopped.
  EventLoop& loop() { return loop_; }

 private:
  EventLoop loop_;
  std::atomic<bool> listener_is_new_{false};
  std::jthread thread_;
};

}  // namespace symm::daemon

#pragma once

#include <functional>

#include "daemon/rpc/event_loop.h"

namespace symm::daemon {

// Accepts connections. When descriptors run out it rests, where it would otherwise spin.
class Acceptor {
 public:
  Acceptor(EventLoop& loop, int listener, std::function<void(UniqueFd)> adopt)
      : loop_(loop), listener_(listener), adopt_(std::move(adopt)) {}
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor() { loop_.Unwatch(listener_); }

  // Call it before each poll. Returns when to call again.
  absl::Time Resume(absl::Time now);
  // For when the listener's number has come to mean another socket.
  void Reset() {
    loop_.Unwatch(listener_);
    resume_at_ = absl::InfinitePast();
  }

 private:
  void Accept();

  EventLoop& loop_;
  int listener_;
  std::function<void(UniqueFd)> adopt_;
  absl::Time resume_at_ = absl::InfinitePast();
};

}  // namespace symm::daemon

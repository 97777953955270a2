#pragma once

#include <ctime>

namespace symm::daemon {

// While one exists, its thread gets a harmless signal every millisecond.
//
// Reading from a client's socket, or closing it, can drop the last reference to a descriptor that
// the client put there. If that is a socket with SO_LINGER, the kernel holds the thread for as long
// as the client chose, and only a signal ends the wait.
class InterruptTimer {
 public:
  InterruptTimer();
  InterruptTimer(const InterruptTimer&) = delete;
  InterruptTimer& operator=(const InterruptTimer&) = delete;
  ~InterruptTimer();

 private:
  timer_t timer_{};
  bool armed_ = false;
};

}  // namespace symm::daemon

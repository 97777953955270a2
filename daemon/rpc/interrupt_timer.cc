#include "daemon/rpc/interrupt_timer.h"

#include <unistd.h>

#include <csignal>
#include <utility>

namespace symm::daemon {
namespace {

constexpr int kSignal = SIGURG;  // Ignored by default, and used by nothing else here.
constexpr timespec kPeriod = {0, 1'000'000};

void CatchSignalOnThisThread() {
  thread_local bool caught = false;
  if (std::exchange(caught, true)) return;
  struct sigaction action{};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  sigaction(kSignal, &action, nullptr);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, kSignal);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

}  // namespace

InterruptTimer::InterruptTimer() {
  CatchSignalOnThisThread();
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSignal;
  event._sigev_un._tid = gettid();
  armed_ = timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
  const itimerspec schedule{kPeriod, kPeriod};
  if (armed_) timer_settime(timer_, 0, &schedule, nullptr);
}

InterruptTimer::~InterruptTimer() {
  if (armed_) timer_delete(timer_);
}

}  // namespace symm::daemon

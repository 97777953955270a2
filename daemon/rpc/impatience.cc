#include "daemon/rpc/impatience.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>

namespace symm::daemon {
namespace {

constexpr int kSignal = SIGURG;  // Ignored by default, and used by nothing else here.
constexpr timespec kPeriod = {0, 1'000'000};

class ThreadTimer {
 public:
  ThreadTimer() noexcept {
    struct sigaction action{};
    action.sa_handler = [](int) {};
    action.sa_flags = SA_RESTART;
    sigaction(kSignal, &action, nullptr);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, kSignal);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  }
  ThreadTimer(const ThreadTimer&) = delete;
  ThreadTimer& operator=(const ThreadTimer&) = delete;
  ~ThreadTimer() {
    if (created_) timer_delete(timer_);
  }

  // Leaves errno as it is.
  void Repeat(timespec period) {
    const int error = errno;
    if (!created_) {
      sigevent event{};
      event.sigev_notify = SIGEV_THREAD_ID;
      event.sigev_signo = kSignal;
      event._sigev_un._tid = gettid();
      created_ = timer_create(CLOCK_MONOTONIC, &event, &timer_) == 0;
    }
    const itimerspec schedule{period, period};
    if (created_) timer_settime(timer_, 0, &schedule, nullptr);
    errno = error;
  }

 private:
  timer_t timer_{};
  bool created_ = false;
};

thread_local ThreadTimer timer;

}  // namespace

Impatience::Impatience() { timer.Repeat(kPeriod); }
Impatience::~Impatience() { timer.Repeat({}); }

}  // namespace symm::daemon

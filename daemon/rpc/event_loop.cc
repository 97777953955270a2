#include "daemon/rpc/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace symm::daemon {

EventLoop::EventLoop()
    : epoll_(epoll_create1(EPOLL_CLOEXEC)), wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  status_ = Watch(wakeup_.get(), [wakeup = wakeup_.get()] {
    eventfd_t count = 0;
    eventfd_read(wakeup, &count);
  });
}

absl::Status EventLoop::Watch(int fd, std::function<void()> handler) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return SystemError(errno, "watch a descriptor");
  }
  handlers_[fd] = std::move(handler);
  return absl::OkStatus();
}

void EventLoop::Unwatch(int fd) {
  if (handlers_.erase(fd) != 0) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void EventLoop::Await(int fd, bool input, bool room) {
  epoll_event event{.events = (input ? EPOLLIN : 0U) | (room ? EPOLLOUT : 0U), .data = {.fd = fd}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void EventLoop::Poll(absl::Duration patience) {
  const absl::Duration wait = std::clamp(patience, absl::ZeroDuration(), absl::Hours(1));
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(
      epoll_.get(), events.data(), events.size(),
      static_cast<int>(absl::ToInt64Milliseconds(absl::Ceil(wait, absl::Milliseconds(1)))));
  for (int i = 0; i < count; ++i) {
    const int fd = events[i].data.fd;
    if (const auto found = handlers_.find(fd); found != handlers_.end()) {
      const std::function<void()> handler = found->second;
      handler();
    }
  }
}

void EventLoop::Wake() const { eventfd_write(wakeup_.get(), 1); }

}  // namespace symm::daemon

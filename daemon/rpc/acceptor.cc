#include "daemon/rpc/acceptor.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <cerrno>

#include "daemon/rpc/clock.h"

namespace symm::daemon {
namespace {

constexpr absl::Duration kRest = absl::Milliseconds(500);

}  // namespace

absl::Time Acceptor::Resume(absl::Time now) {
  if (now >= resume_at_) {
    const bool watching = loop_.Watch(listener_, [this] { Accept(); }).ok();
    resume_at_ = watching ? absl::InfiniteFuture() : now + kRest;
  }
  return resume_at_;
}

void Acceptor::Accept() {
  UniqueFd socket(accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (socket.valid()) {
    adopt_(std::move(socket));
  } else if (const absl::Status error = SystemError(errno, "accept a client");
             absl::IsResourceExhausted(error)) {
    spdlog::warn("{}", std::string(error.message()));
    loop_.Unwatch(listener_);
    resume_at_ = Now() + kRest;
  }
}

}  // namespace symm::daemon

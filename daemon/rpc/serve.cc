#include "daemon/rpc/serve.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <cerrno>
#include <csignal>

#include "daemon/rpc/channel_server.h"
#include "daemon/rpc/clock.h"
#include "daemon/rpc/closer.h"
#include "daemon/rpc/grpc_server.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

// Accepts connections. When descriptors run out it rests, where it would otherwise spin.
class Acceptor {
 public:
  Acceptor(EventLoop& loop, int listener, std::function<void(UniqueFd)> adopt)
      : loop_(loop), listener_(listener), adopt_(std::move(adopt)) {}

  // Returns when to call again.
  absl::Time Resume(absl::Time now) {
    if (now >= resume_at_) {
      const bool watching = loop_.Watch(listener_, [this] { Accept(); }).ok();
      resume_at_ = watching ? absl::InfiniteFuture() : now + kRest;
    }
    return resume_at_;
  }

 private:
  static constexpr absl::Duration kRest = absl::Milliseconds(500);

  void Accept() {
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

  EventLoop& loop_;
  int listener_;
  std::function<void(UniqueFd)> adopt_;
  absl::Time resume_at_ = absl::InfinitePast();
};

UniqueFd CatchStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  return UniqueFd(signalfd(-1, &signals, SFD_CLOEXEC));
}

void RaiseDescriptorLimit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

}  // namespace

absl::Status Serve(const RuntimeDir& dir, absl::Duration idle_exit, uint32_t multicast_slots) {
  RaiseDescriptorLimit();
  const UniqueFd signals = CatchStopSignals();
  SYMM_ASSIGN_OR_RETURN(const std::unique_ptr<EventLoop> loop, EventLoop::Create());
  bool signalled = false;
  SYMM_RETURN_IF_ERROR(loop->Watch(signals.get(), [&] { signalled = true; }));

  Closer closer;
  MulticastWorkshop workshop(multicast_slots);
  Registry registry([](const std::string& event) { spdlog::info("{}", event); },
                    [&](std::vector<UniqueFd> descriptors) { closer.Add(std::move(descriptors)); },
                    [&](const MulticastOrder& order) {
                      workshop.Make(order, [&registry, order](const MulticastResult& result) {
                        registry.DeliverMulticast(order, result);
                      });
                    });
  SYMM_ASSIGN_OR_RETURN(const std::unique_ptr<GrpcServer> grpc,
                        GrpcServer::Start(registry, workshop, dir.path(), [&] { loop->Wake(); }));
  const absl::Cleanup close = [&] {
    workshop.Close();
    registry.Close();
  };
  ChannelServer channel(registry, *loop);
  absl::Time last_busy = Now();
  Acceptor grpc_acceptor(*loop, dir.grpc_listener(),
                         [&](UniqueFd socket) { grpc->Adopt(std::move(socket)); });
  Acceptor channel_acceptor(*loop, dir.channel_listener(),
                            [&](UniqueFd socket) { channel.Adopt(std::move(socket)); });
  spdlog::info("symmd {} is serving {}", SYMM_VERSION_STRING, Quote(dir.path()));

  while (!signalled) {
    const absl::Time now = Now();
    const bool idle = channel.idle();
    const absl::Time give_up = idle ? last_busy + idle_exit : absl::InfiniteFuture();
    if (now >= give_up) break;
    loop->Poll(std::min({give_up, registry.Expire(now), grpc_acceptor.Resume(now),
                         channel_acceptor.Resume(now)}) -
               now);
    if (!idle) last_busy = Now();
  }
  spdlog::info("stopping: {}", signalled ? "asked to by a signal" : "no clients");
  return absl::OkStatus();
}

}  // namespace symm::daemon

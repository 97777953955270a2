#include "daemon/rpc/transport.h"

#include <spdlog/spdlog.h>

#include <cerrno>

#include "daemon/rpc/channel_server.h"
#include "daemon/rpc/clock.h"
#include "daemon/rpc/grpc_server.h"

namespace symm::daemon {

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

Transport::Transport() = default;
Transport::~Transport() = default;

absl::StatusOr<std::unique_ptr<Transport>> Transport::Start(const Parts& parts,
                                                            const Options& options) {
  std::unique_ptr<Transport> transport(new Transport);
  SYMM_ASSIGN_OR_RETURN(transport->grpc_,
                        GrpcServer::Start(parts.registry, parts.workshop, options.runtime_dir,
                                          [&loop = parts.loop] { loop.Wake(); }));
  transport->channel_ = std::make_unique<ChannelServer>(parts.registry, parts.loop, parts.ledger);
  const auto listen = [&](int listener, std::function<void(UniqueFd)> adopt) {
    if (listener >= 0)
      transport->acceptors_.push_back(
          std::make_unique<Acceptor>(parts.loop, listener, std::move(adopt)));
  };
  GrpcServer& grpc = *transport->grpc_;
  ChannelServer& channel = *transport->channel_;
  listen(options.grpc_listener, [&grpc](UniqueFd socket) { grpc.Adopt(std::move(socket)); });
  listen(options.channel_listener,
         [&channel](UniqueFd socket) { channel.Adopt(std::move(socket), /*admin=*/false); });
  listen(options.admin_listener,
         [&channel](UniqueFd socket) { channel.Adopt(std::move(socket), /*admin=*/true); });
  return transport;
}

absl::Time Transport::Tend(absl::Time now) {
  absl::Time soonest = absl::InfiniteFuture();
  for (const auto& acceptor : acceptors_) soonest = std::min(soonest, acceptor->Resume(now));
  return soonest;
}

bool Transport::idle() const { return channel_->idle(); }

}  // namespace symm::daemon

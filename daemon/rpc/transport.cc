#include "daemon/rpc/transport.h"

#include "daemon/rpc/channel_server.h"
#include "daemon/rpc/grpc/grpc_relay.h"
#include "daemon/rpc/grpc/grpc_server.h"

namespace symm::daemon {

Transport::Transport() = default;
Transport::~Transport() = default;

absl::StatusOr<std::unique_ptr<Transport>> Transport::Start(const Parts& parts,
                                                            const Options& options) {
  std::unique_ptr<Transport> transport(new Transport);
  const CallLimits limits(options.quotas);
  transport->gate_ = std::make_unique<Gate>(options.quotas, options.only_uid);
  Gate& gate = *transport->gate_;

  SYMM_ASSIGN_OR_RETURN(transport->grpc_,
                        GrpcServer::Start(parts.registry, parts.multicast, options.runtime_dir,
                                          limits, [&loop = parts.loop] { loop.Wake(); }));
  const auto serve = [&grpc = *transport->grpc_](UniqueFd end) { grpc.Adopt(std::move(end)); };
  SYMM_ASSIGN_OR_RETURN(transport->relay_,
                        GrpcRelay::Start(options.grpc_listener, gate, limits, serve));

  transport->channel_ = std::make_unique<ChannelServer>(parts.registry, parts.loop,
                                                        parts.state_file, parts.closer, gate);
  const auto listen = [&](int fd, Listener listener) {
    const auto adopt = [&channel = *transport->channel_, listener](UniqueFd socket) {
      channel.Adopt(std::move(socket), listener);
    };
    transport->acceptors_.push_back(std::make_unique<Acceptor>(parts.loop, fd, adopt));
  };
  listen(options.channel_listener, Listener::kChannel);
  if (options.admin_listener >= 0) listen(options.admin_listener, Listener::kAdmin);
  return transport;
}

absl::Time Transport::Tend(absl::Time now) {
  absl::Time soonest = channel_->Sweep(now);
  for (const auto& acceptor : acceptors_) soonest = std::min(soonest, acceptor->Resume(now));
  return soonest;
}

void Transport::ResetListeners() {
  relay_->ResetListener();
  for (const auto& acceptor : acceptors_) acceptor->Reset();
}

bool Transport::idle() const { return channel_->idle(); }

}  // namespace symm::daemon

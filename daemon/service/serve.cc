#include "daemon/service/serve.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>

#include "daemon/core/listing.h"
#include "daemon/rpc/clock.h"
#include "daemon/rpc/transport.h"
#include "platform/process.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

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

  SYMM_ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::Open(dir.path()));
  Closer closer;
  MulticastWorkshop workshop(multicast_slots);
  Registry registry(
      {.dispose = [&](std::vector<UniqueFd> descriptors) { closer.Add(std::move(descriptors)); },
       .make_multicast =
           [&](const MulticastOrder& order) {
             workshop.Make(order, [&registry, order](const MulticastResult& result) {
               registry.DeliverMulticast(order, result);
             });
           },
       .journal = [](const v1::Event& event) { spdlog::info("{}", event.text()); },
       .is_stopped = IsStopped,
       .count_multicast = [&] { return workshop.Count(); }},
      Quotas(), ledger->inheritance());
  SYMM_ASSIGN_OR_RETURN(
      const std::unique_ptr<Transport> transport,
      Transport::Start({registry, *loop, *ledger, closer, workshop},
                       {dir.path(), dir.channel_listener(), dir.grpc_listener()}));
  const absl::Cleanup close = [&] {
    workshop.Close();
    registry.Close();
  };
  absl::Time last_busy = Now();
  spdlog::info("symmd {} is serving {}", SYMM_VERSION_STRING, Quote(dir.path()));

  while (!signalled) {
    const absl::Time now = Now();
    const absl::Time due = std::min(registry.Expire(now), transport->Tend(now));
    const bool idle = transport->idle() && idle_exit != absl::InfiniteDuration() &&
                      registry.List(kDaemon, now, ListRetained)->buffers().empty();
    const absl::Time give_up = idle ? last_busy + idle_exit : absl::InfiniteFuture();
    if (now >= give_up) break;
    loop->Poll(std::min(give_up, due) - now);
    if (!idle) last_busy = Now();
  }
  spdlog::info("stopping: {}", signalled ? "asked to by a signal" : "no clients");
  return absl::OkStatus();
}

}  // namespace symm::daemon

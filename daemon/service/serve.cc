#include "daemon/service/serve.h"

#include <spdlog/spdlog.h>

#include "daemon/cluster/cluster.h"
#include "daemon/core/inspect/listing.h"
#include "daemon/rpc/clock.h"
#include "daemon/rpc/transport.h"
#include "daemon/service/buffer_store.h"
#include "daemon/service/file_restorer.h"
#include "daemon/service/metrics.h"
#include "daemon/service/metrics_server.h"
#include "daemon/service/process_setup.h"
#include "daemon/service/sockets.h"
#include "platform/environment.h"
#include "platform/process.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

// The parts of a running daemon, wired together. It starts threads, so it comes after Detach.
class Daemon {
 public:
  Daemon(const Settings& settings, Systemd& systemd, StateFile& state_file, EventLoop& loop)
      : settings_(settings),
        systemd_(systemd),
        state_file_(state_file),
        loop_(loop),
        store_(systemd),
        multicast_(static_cast<uint32_t>(settings.multicast_slots)),
        registry_(MakeHooks(), settings.quotas, state_file.saved()) {}
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() {
    cluster_.reset();
    multicast_.Close();
    registry_.Close();
  }

  absl::Status Start(const Sockets& sockets, std::optional<uid_t> only_uid);
  absl::Status RunUntil(const bool& signalled);

 private:
  Hooks MakeHooks();
  std::string RenderMetrics() const;
  bool Idle(absl::Time now) const;
  void NotifySystemd(const std::string& state) const;

  const Settings& settings_;
  Systemd& systemd_;
  StateFile& state_file_;
  EventLoop& loop_;
  BufferStore store_;
  Metrics metrics_;
  Closer closer_;
  MulticastAllocator multicast_;
  Notifier notifier_;
  Registry registry_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<FileRestorer> restorer_;
  std::unique_ptr<MetricsServer> metrics_server_;
  std::unique_ptr<Cluster> cluster_;
};

Hooks Daemon::MakeHooks() {
  Hooks hooks;
  hooks.dispose = [this](std::vector<UniqueFd> fds) { closer_.Add(std::move(fds)); };
  hooks.make_multicast = [this](const MulticastOrder& order) {
    multicast_.Make(order, [this, order](const MulticastResult& result) {
      registry_.DeliverMulticast(order, result);
    });
  };
  hooks.journal = [this](const v1::Event& event) {
    spdlog::info("{}", event.text());
    metrics_.Count(event);
  };
  hooks.changed = [this] { notifier_.Notify(); };
  hooks.is_stopped = IsStopped;
  hooks.is_exiting = IsExiting;
  hooks.count_multicast = [this] { return multicast_.Count(); };
  hooks.keep = [this](const v1::RetainedRecord& record, int fd) { store_.Keep(record, fd); };
  hooks.forget = [this](uint64_t id) { store_.Forget(id); };
  return hooks;
}

absl::Status Daemon::Start(const Sockets& sockets, std::optional<uid_t> only_uid) {
  const std::string& directory = sockets.runtime_dir->path();
  registry_.SetCluster(Cluster::Initially(settings_.cluster));
  SYMM_RETURN_IF_ERROR(store_.Restore(registry_, Now()));
  SYMM_ASSIGN_OR_RETURN(transport_,
                        Transport::Start({registry_, loop_, state_file_, closer_, multicast_},
                                         {.runtime_dir = directory,
                                          .channel_listener = sockets.channel,
                                          .grpc_listener = sockets.grpc,
                                          .admin_listener = sockets.admin,
                                          .quotas = settings_.quotas,
                                          .only_uid = only_uid}));
  restorer_ = std::make_unique<FileRestorer>(sockets, state_file_, registry_, *transport_,
                                             /*on_demand=*/only_uid.has_value());
  if (sockets.admin_dir)
    spdlog::info("the admin socket is in {}", Quote(sockets.admin_dir->path()));
  if (sockets.metrics.has_value()) {
    SYMM_ASSIGN_OR_RETURN(
        metrics_server_,
        MetricsServer::Start(sockets.metrics->socket.get(), [this] { return RenderMetrics(); }));
    spdlog::info("metrics are at http://{}/metrics", sockets.metrics->address.Text());
  }
  cluster_ =
      Cluster::Start(settings_.cluster, directory, registry_, notifier_, [this] { loop_.Wake(); });
  NotifySystemd("READY=1\nSTATUS=Serving " + Printable(directory));
  spdlog::info("symmd {} is serving {}", SYMM_VERSION_STRING, Quote(directory));
  return absl::OkStatus();
}

absl::Status Daemon::RunUntil(const bool& signalled) {
  absl::Status displaced;
  absl::Time last_busy = Now();
  absl::Time next_ping = last_busy + systemd_.watchdog() / 3;
  while (!signalled) {
    const absl::Time now = Now();
    const absl::StatusOr<absl::Time> restore_due = restorer_->Poll(now, [&] { return Idle(now); });
    displaced = restore_due.status();
    if (!displaced.ok()) break;
    const absl::Time due = std::min({registry_.Expire(now), transport_->Tend(now), *restore_due});
    // Expire has just taken the registry's lock, so a ping vouches for more than this loop.
    if (now >= next_ping) {
      NotifySystemd("WATCHDOG=1");
      next_ping = now + systemd_.watchdog() / 3;
    }
    const bool idle = settings_.idle_exit != absl::InfiniteDuration() && Idle(now);
    const absl::Time give_up = idle ? last_busy + settings_.idle_exit : absl::InfiniteFuture();
    if (now >= give_up) break;
    loop_.Poll(std::min({give_up, due, next_ping}) - now);
    if (!idle) last_busy = Now();
  }
  NotifySystemd("STOPPING=1\nSTATUS=Stopping");
  const std::string why = signalled ? "asked to by a signal" : "no clients";
  spdlog::info("stopping: {}", displaced.ok() ? why : std::string(displaced.message()));
  return absl::IsAlreadyExists(displaced) ? displaced : absl::OkStatus();
}

bool Daemon::Idle(absl::Time now) const {
  return transport_->idle() && registry_.List(kDaemon, now, ListRetained)->buffers().empty();
}

std::string Daemon::RenderMetrics() const {
  const absl::Time now = Now();
  Metrics::Snapshot snapshot{
      *registry_.List(kDaemon, now, Summarise), *registry_.List(kDaemon, now, ListGroups),
      *registry_.List(kDaemon, now, ListRetained), *registry_.List(kDaemon, now, ListNodes)};
  snapshot.status.set_multicast_slots(multicast_.slots());
  snapshot.status.set_multicast_slots_used(multicast_.slots_used());
  return metrics_.Render(snapshot);
}

void Daemon::NotifySystemd(const std::string& state) const {
  if (const absl::Status status = systemd_.Notify(state); !status.ok()) {
    spdlog::warn("{}", std::string(status.message()));
  }
}

absl::Status Run(const Settings& settings, Systemd& systemd, StateFile& state_file,
                 const Sockets& sockets, std::optional<uid_t> only_uid) {
  const UniqueFd signals = CatchStopSignals();
  SYMM_ASSIGN_OR_RETURN(const std::unique_ptr<EventLoop> loop, EventLoop::Create());
  bool signalled = false;
  SYMM_RETURN_IF_ERROR(loop->Watch(signals.get(), [&] { signalled = true; }));
  Daemon daemon(settings, systemd, state_file, *loop);
  SYMM_RETURN_IF_ERROR(daemon.Start(sockets, only_uid));
  return daemon.RunUntil(signalled);
}

}  // namespace

absl::Status Serve(const Settings& settings, Mode mode) {
  RaiseDescriptorLimit();
  if (mode.is_private) ShedInheritedLimits();
  // A daemon that a job starts inherits the environment of the job's service, if it is one.
  Systemd systemd;
  if (!mode.is_private && !mode.detach) {
    SYMM_ASSIGN_OR_RETURN(systemd, Systemd::Find());
  }
  SYMM_ASSIGN_OR_RETURN(const Sockets sockets,
                        Sockets::Open(settings, mode.is_private, systemd.TakeSockets()));
  const std::string& directory = sockets.runtime_dir->path();
  SYMM_ASSIGN_OR_RETURN(const std::unique_ptr<StateFile> state_file, StateFile::Open(directory));
  if (mode.is_private) state_file->AvoidEarlierIds();
  StartLogging(settings.log_level, mode.detach ? directory + "/symmd.log" : "");
  if (mode.detach) {
    SYMM_RETURN_IF_ERROR(Detach());
    sockets.runtime_dir->OwnListeners();
  }
  // A private daemon inherits these from one rank, but makes multicast objects for any.
  for (const char* name : {env::kVisibleDevices, env::kMpsPipeDir}) unsetenv(name);

  absl::Status status = Run(settings, systemd, *state_file, sockets,
                            mode.is_private ? std::optional(geteuid()) : std::nullopt);
  // Standard error has gone.
  if (mode.detach && !status.ok()) spdlog::error("{}", std::string(status.message()));
  return status;
}

}  // namespace symm::daemon

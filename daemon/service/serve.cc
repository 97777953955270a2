#include "daemon/service/serve.h"

#include <spdlog/spdlog.h>

#include <fstream>

#include "daemon/cluster/cluster.h"
#include "daemon/core/inspect/listing.h"
#include "daemon/multicast/allocator.h"
#include "daemon/rpc/channel_server.h"
#include "daemon/rpc/grpc/grpc_relay.h"
#include "daemon/rpc/grpc/grpc_server.h"
#include "daemon/service/buffer_store.h"
#include "daemon/service/file_restorer.h"
#include "daemon/service/metrics/metrics.h"
#include "daemon/service/metrics/metrics_server.h"
#include "daemon/service/process_setup.h"
#include "daemon/service/sockets.h"
#include "platform/environment.h"
#include "platform/process.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

uint64_t ResidentBytes() {
  uint64_t size = 0;
  uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

// The parts of a running daemon, wired together. It starts threads, so it comes after detaching.
class Daemon {
 public:
  Daemon(const Settings& settings, const Sockets& sockets, Systemd& systemd, StateFile& state_file,
         bool is_private)
      : settings_(settings),
        sockets_(sockets),
        systemd_(systemd),
        is_private_(is_private),
        registry_(MakeHooks(), settings.quotas, state_file.saved()),
        gate_(settings.quotas, is_private ? std::optional(geteuid()) : std::nullopt),
        channel_(registry_, loop_, state_file, closer_, gate_),
        restorer_(sockets, state_file, registry_) {}
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() {
    cluster_ = {};
    multicast_->Close();
    registry_.Close();
  }

  absl::Status Start();
  absl::Status Run();

 private:
  Hooks MakeHooks();
  absl::StatusOr<v1::StatusReply> StatusFor(ClientId viewer) const;
  std::string RenderMetrics();
  bool Idle(absl::Time now) const;

  const Settings& settings_;
  const Sockets& sockets_;
  Systemd& systemd_;
  const bool is_private_;
  const std::string& directory_ = sockets_.runtime_dir->path();
  const absl::Time started_ = Now();
  const UniqueFd signals_ = CatchStopSignals();
  bool signalled_ = false;
  EventLoop loop_;
  BufferStore store_{systemd_};
  Metrics metrics_;
  Closer closer_;
  const std::shared_ptr<MulticastAllocator> multicast_ =
      std::make_shared<MulticastAllocator>(settings_.multicast_slots);
  EventLoop cluster_wakeups_;
  Registry registry_;
  Gate gate_;
  const CallLimits call_limits_{settings_.quotas};
  std::unique_ptr<GrpcServer> grpc_;
  GrpcRelay relay_{gate_, call_limits_};
  ChannelServer channel_;
  FileRestorer restorer_;
  MetricsServer metrics_server_{[this] { return RenderMetrics(); }};
  std::jthread cluster_;
};

Hooks Daemon::MakeHooks() {
  Hooks hooks;
  hooks.dispose = [this](std::vector<UniqueFd> fds) { closer_.Add(std::move(fds)); };
  hooks.make_multicast = [this](const MulticastOrder& order) {
    const auto deliver = std::bind_front(&Registry::DeliverMulticast, &registry_, order);
    if (const absl::Status refusal = multicast_->Make(order, deliver); !refusal.ok())
      deliver(refusal);
  };
  hooks.journal = [this](const v1::Event& event) {
    spdlog::info("{}", event.text());
    metrics_.Count(event);
  };
  if (!settings_.cluster.endpoints.empty()) hooks.changed = [this] { cluster_wakeups_.Wake(); };
  hooks.is_stopped = IsStopped;
  hooks.is_exiting = IsExiting;
  hooks.count_multicast = [this] { return multicast_->Count(); };
  hooks.keep = [this](const v1::RetainedRecord& record, int fd) { store_.Keep(record, fd); };
  hooks.forget = [this](uint64_t id) { store_.Forget(id); };
  return hooks;
}

absl::Status Daemon::Start() {
  for (const EventLoop* loop : {&loop_, &cluster_wakeups_}) SYMM_RETURN_IF_ERROR(loop->status());
  SYMM_RETURN_IF_ERROR(loop_.Watch(signals_.get(), [this] { signalled_ = true; }));
  SYMM_RETURN_IF_ERROR(store_.Restore(registry_, Now()));
  const auto wake = [this] { loop_.Wake(); };
  SYMM_ASSIGN_OR_RETURN(grpc_,
                        GrpcServer::Start(registry_, call_limits_,
                                          {wake, std::bind_front(&Daemon::StatusFor, this)}));
  SYMM_RETURN_IF_ERROR(
      relay_.Start(sockets_.grpc, std::bind_front(&GrpcServer::Adopt, grpc_.get())));
  if (!settings_.cluster.endpoints.empty())
    cluster_ = StartCluster(settings_.cluster, directory_, registry_, cluster_wakeups_, wake);
  channel_.Listen(sockets_.channel, Listener::kChannel);
  if (sockets_.admin_dir) {
    channel_.Listen(sockets_.admin, Listener::kAdmin);
    spdlog::info("the admin socket is in {}", Quote(sockets_.admin_dir->path()));
  }
  if (sockets_.metrics.valid()) {
    SYMM_RETURN_IF_ERROR(metrics_server_.Start(sockets_.metrics.get()));
    spdlog::info("metrics are at http://{}/metrics", sockets_.metrics_address.Text());
  }
  systemd_.Notify("READY=1\nSTATUS=Serving " + Printable(directory_));
  spdlog::info("symmd {} is serving {}", SYMM_VERSION_STRING, Quote(directory_));
  return absl::OkStatus();
}

absl::Status Daemon::Run() {
  const auto reset_listeners = [this] {
    relay_.ResetListener();
    channel_.ResetListeners();
  };
  absl::Status displaced;
  absl::Time last_busy = Now();
  absl::Time next_ping = last_busy + systemd_.watchdog() / 3;
  while (!signalled_) {
    const absl::Time now = Now();
    const absl::StatusOr<absl::Time> restore_due =
        restorer_.Poll(now, [&] { return is_private_ && Idle(now); }, reset_listeners);
    displaced = restore_due.status();
    if (!displaced.ok()) break;
    const absl::Time due = std::min(
        {registry_.Expire(now), channel_.Tend(now), *restore_due, registry_.SampleHistories(now)});
    // Expire has just taken the registry's lock, so a ping vouches for more than this loop.
    if (now >= next_ping) {
      systemd_.Notify("WATCHDOG=1");
      next_ping = now + systemd_.watchdog() / 3;
    }
    const bool idle = settings_.idle_exit != absl::InfiniteDuration() && Idle(now);
    const absl::Time give_up = idle ? last_busy + settings_.idle_exit : absl::InfiniteFuture();
    if (now >= give_up) break;
    loop_.Poll(std::min({give_up, due, next_ping}) - now);
    if (!idle) last_busy = Now();
  }
  systemd_.Notify("STOPPING=1\nSTATUS=Stopping");
  const std::string why = signalled_ ? "asked to by a signal" : "no clients";
  spdlog::info("stopping: {}", displaced.ok() ? why : std::string(displaced.message()));
  return absl::IsAlreadyExists(displaced) ? displaced : absl::OkStatus();
}

bool Daemon::Idle(absl::Time now) const {
  return channel_.idle() && registry_.List(kDaemon, now, ListRetained)->buffers().empty();
}

absl::StatusOr<v1::StatusReply> Daemon::StatusFor(ClientId viewer) const {
  SYMM_ASSIGN_OR_RETURN(v1::StatusReply status, registry_.List(viewer, Now(), Summarise));
  status.set_version(SYMM_VERSION_STRING);
  status.set_protocol_version(kProtocolVersion);
  status.set_pid(getpid());
  status.set_runtime_dir(Printable(directory_));
  status.set_uptime_seconds(absl::ToInt64Seconds(Now() - started_));
  status.set_resident_bytes(ResidentBytes());
  status.set_multicast_slots(multicast_->slots());
  status.set_multicast_slots_used(multicast_->slots_used());
  return status;
}

std::string Daemon::RenderMetrics() {
  const auto list = [&](auto listing, auto... name) {
    return *registry_.List(kDaemon, Now(), listing, name...);
  };
  return metrics_.Render(*StatusFor(kDaemon), list(ListGroups, ""), list(ListRetained),
                         list(ListNodes), *registry_.ListHistories(kDaemon, {}, Now()));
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
    if (::daemon(/*nochdir=*/0, /*noclose=*/0) != 0) return SystemError(errno, "detach");
    sockets.runtime_dir->OwnListeners();
  }
  // A private daemon inherits these from one rank, but makes multicast objects for any.
  for (const char* name : {env::kVisibleDevices, env::kMpsPipeDir}) unsetenv(name);

  Daemon daemon(settings, sockets, systemd, *state_file, mode.is_private);
  absl::Status status = daemon.Start();
  if (status.ok()) status = daemon.Run();
  // Standard error has gone.
  if (mode.detach && !status.ok()) spdlog::error("{}", std::string(status.message()));
  return status;
}

}  // namespace symm::daemon

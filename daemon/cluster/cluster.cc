#include "daemon/cluster/cluster.h"

#include <spdlog/spdlog.h>

#include "daemon/cluster/etcd/key_writer.h"
#include "daemon/cluster/etcd/lease.h"
#include "daemon/cluster/etcd/node_list.h"
#include "daemon/cluster/topics/topic.h"
#include "daemon/rpc/clock.h"
#include "platform/process.h"

namespace symm::daemon {
namespace {

constexpr absl::Duration kShortestRest = absl::Milliseconds(20);
constexpr absl::Duration kLongestRest = absl::Milliseconds(500);
constexpr int kMostUnreadable = 16;
constexpr size_t kMostWarnings = 256;

class Cluster {
 public:
  Cluster(ClusterOptions options, const std::string& runtime_dir, Registry& registry,
          EventLoop& wakeups, std::function<void()> deadlines_changed)
      : options_(std::move(options)),
        registry_(registry),
        wakeups_(wakeups),
        deadlines_changed_(std::move(deadlines_changed)),
        etcd_(options_, [&wakeups] { wakeups.Wake(); }),
        lease_(nodes_folder_, node_, DeriveName(IdentifyDirectory(runtime_dir), "owner"),
               options_.lease) {
    Publish();
  }

  void Run(const std::stop_token& stop) {
    etcd_.Limit(std::clamp(options_.lease / 4, absl::Seconds(1), absl::Seconds(5)), stop);
    const std::stop_callback wake(stop, [this] { wakeups_.Wake(); });
    absl::Duration rest = kShortestRest;
    while (true) {
      const absl::Status status = Guarded([&] { return Step(); });
      if (stop.stop_requested()) break;
      if (status.ok() && mirror_.Find(nodes_folder_) != nullptr) rest = kShortestRest;
      Report(status);
      if (status.ok()) {
        wakeups_.Poll(Due() - Now());
        continue;
      }
      StartOver();
      for (const absl::Time end = Now() + rest; Now() < end && !stop.stop_requested();)
        wakeups_.Poll(end - Now());
      rest = std::min(2 * rest, kLongestRest);
    }
    Guarded([&] { return Leave(); }).IgnoreError();
  }

 private:
  template <typename Body>
  static absl::Status Guarded(Body body) {
    try {
      return body();
    } catch (const std::exception& error) {
      return absl::InternalError(error.what());
    }
  }

  absl::Status Step() {
    // The lease comes second: if this process has been held up since the news came, it shows that.
    absl::Status status = mirror_.Refresh(etcd_);
    if (status.ok()) status = lease_.Tend(etcd_, mirror_.Find(nodes_folder_));
    Update();
    SYMM_RETURN_IF_ERROR(status);
    // Some releases of etcd silently skip what a stalled watcher lost to a compaction.
    if (std::exchange(watching_since_, lease_.in_touch_since()) != lease_.in_touch_since())
      SYMM_RETURN_IF_ERROR(mirror_.Follow(etcd_, {}));
    if (Apply()) {
      deadlines_changed_();
      Update();
    }

    std::set<std::string> folders = {nodes_folder_};
    std::vector<DesiredKey> desired;
    for (auto& [name, topic] : topics_) {
      if (topic.needs_folder()) folders.insert(topic.keys().prefix());
      topic.AddDesired(desired);
    }
    SYMM_RETURN_IF_ERROR(mirror_.Follow(etcd_, folders));
    SYMM_RETURN_IF_ERROR(writer_.Write(etcd_, lease_.id(), mirror_, desired));

    if (!sweep_at_.has_value()) sweep_at_ = Now() + lease_.length() / 2;
    if (Now() < SweepDue()) return absl::OkStatus();
    sweep_at_ = absl::InfiniteFuture();
    return writer_.Sweep(etcd_, lease_.id(), lease_.key());
  }

  // Clients get half a lease to announce the groups that an earlier daemon's keys are for, and a
  // whole one if some are known to be alive.
  absl::Time SweepDue() const {
    return sweep_at_.value_or(absl::InfiniteFuture()) +
           (awaits_clients_ ? lease_.length() / 2 : absl::ZeroDuration());
  }

  void Update() {
    const absl::Time now = Now();
    Snapshot snapshot = registry_.TakeSnapshot(now);
    awaits_clients_ = snapshot.awaits_clients;
    due_ = snapshot.due;
    for (const auto& [name, local] : snapshot.topics)
      topics_.try_emplace(name, registry_, options_.prefix + "/groups/", node_, name);
    for (auto& [name, topic] : topics_) topic.Update(std::move(snapshot.topics[name]), now);
    std::erase_if(topics_, [](const auto& entry) { return entry.second.idle(); });
  }

  bool Apply() {
    const Folder* nodes = mirror_.Find(nodes_folder_);
    if (nodes == nullptr) return false;
    node_list_.Update(nodes_folder_, *nodes);
    const LeaseView leases{[&](const std::string& node) { return node_list_.IsUp(node); },
                           lease_.length(), lease_.in_touch_since(), lease_.granted_at()};
    bool news = false;
    for (auto& [name, topic] : topics_) {
      if (const Folder* folder = mirror_.Find(topic.keys().prefix()))
        news |= topic.Apply(*folder, leases, Now());
    }
    return news;
  }

  // While a folder is not current, its listing is what wakes the thread.
  absl::Time Due() const {
    absl::Time due = std::min({due_, lease_.renew_at(), SweepDue()});
    for (const auto& [name, topic] : topics_) {
      due = std::min(due, topic.update_due());
      if (mirror_.Find(nodes_folder_) != nullptr && mirror_.Find(topic.keys().prefix()) != nullptr)
        due = std::min(due, topic.apply_due());
    }
    return due;
  }

  // Any write may or may not have happened, and any change may have been missed.
  void StartOver() {
    etcd_.Disconnect();
    mirror_ = {};  // Its watches went with the connection.
    lease_.Doubt();
    writer_.Doubt();
    sweep_at_.reset();
  }

  // A warning is not repeated until all has been well in between.
  void Warn(const std::string& sentence) {
    if (warned_.size() < kMostWarnings && warned_.insert(sentence).second)
      spdlog::warn("{}", sentence);
  }

  void Report(const absl::Status& status) {
    if (!status.ok()) {
      error_ = std::string(status.message());
      Warn(error_);
    } else if (!error_.empty() && mirror_.Find(nodes_folder_) != nullptr) {
      error_.clear();
      spdlog::info("this is node {}, using etcd at {}", node_, etcd_.endpoint().Text());
    }
    Publish();
  }

  void Publish() {
    v1::NodesReply report;
    report.set_node(node_);
    report.set_endpoint(etcd_.endpoint().Text());
    report.set_etcd_error(error_);
    report.set_etcd_requests(etcd_.requests());
    for (const auto& [name, info] : node_list_.nodes()) *report.add_nodes() = info;
    const auto ignored = [&](const std::string& sentence) {
      if (report.unreadable_size() == kMostUnreadable) return;
      report.add_unreadable(sentence);
      Warn(sentence);
    };
    for (const auto& [name, topic] : topics_) {
      for (const auto& [key, why] : topic.keys().unreadable())
        ignored(DescribeUnreadable(topic.keys().prefix() + key, why));
    }
    for (const std::string& sentence : node_list_.unreadable()) ignored(sentence);
    if (error_.empty() && report.unreadable().empty()) warned_.clear();
    registry_.SetCluster(std::move(report));
  }

  // Keys that have not been swept may be those of groups that are still to be announced.
  absl::Status Leave() {
    Update();
    const auto needed = [](const auto& entry) { return entry.second.needs_folder(); };
    if (awaits_clients_ || std::ranges::any_of(topics_, needed) || !error_.empty())
      return absl::OkStatus();
    etcd_.Limit(absl::Seconds(1), {});
    if (sweep_at_ != absl::InfiniteFuture()) {
      SYMM_RETURN_IF_ERROR(writer_.Write(etcd_, lease_.id(), mirror_, {}));
      SYMM_ASSIGN_OR_RETURN(const pb::LeaseKeysResponse held, etcd_.KeysOf(lease_.id()));
      if (held.keys_size() > 1) return absl::OkStatus();
    }
    return lease_.GiveUp(etcd_);
  }

  const ClusterOptions options_;
  const std::string node_ = options_.NodeName();
  const std::string nodes_folder_ = options_.prefix + "/nodes/";
  Registry& registry_;
  EventLoop& wakeups_;
  const std::function<void()> deadlines_changed_;

  Etcd etcd_;
  Lease lease_;
  Mirror mirror_;
  KeyWriter writer_;
  NodeList node_list_;
  std::map<QualifiedName, Topic> topics_;
  bool awaits_clients_ = false;
  absl::Time watching_since_ = absl::InfiniteFuture();
  absl::Time due_ = absl::InfiniteFuture();
  std::optional<absl::Time> sweep_at_;  // Unset until it is in touch.
  std::string error_ = "etcd has not answered yet";
  std::set<std::string> warned_;
};

}  // namespace

std::jthread StartCluster(const ClusterOptions& options, const std::string& runtime_dir,
                          Registry& registry, EventLoop& wakeups,
                          std::function<void()> deadlines_changed) {
  return std::jthread(std::bind_front(
      &Cluster::Run, std::make_unique<Cluster>(options, runtime_dir, registry, wakeups,
                                               std::move(deadlines_changed))));
}

}  // namespace symm::daemon

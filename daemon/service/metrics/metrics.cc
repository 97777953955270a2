#include "daemon/service/metrics/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <vector>

#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

using Counts = std::map<std::string, uint64_t>;

Counts ByResource(const v1::Usage& usage) {
  return {{"connections", usage.connections()},
          {"groups", usage.groups()},
          {"ranks", usage.ranks()},
          {"windows", usage.windows()},
          {"descriptors", usage.descriptors()},
          {"retained_buffers", usage.retained_buffers()},
          {"retained_bytes", usage.retained_bytes()}};
}

// A series that starts at 0 lets an alert see its first rise.
Counts Zeros(std::initializer_list<const char*> keys) {
  Counts counts;
  for (const char* key : keys) counts[key] = 0;
  return counts;
}

// The series whose values come from a snapshot.
class Page {
 public:
  Page& Family(const std::string& name, const char* help) {
    using enum prometheus::MetricType;
    families_.push_back({"symm_" + name, help, name.ends_with("_total") ? Counter : Gauge});
    return *this;
  }
  // To the last family.
  void Add(auto value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
    const auto number = static_cast<double>(value);
    families_.back().metric.push_back(
        {.label = std::move(labels), .counter = {number}, .gauge = {number}});
  }
  void AddEach(const char* label, const Counts& counts) {
    for (const auto& [key, count] : counts) Add(count, {{label, key}});
  }
  const std::vector<prometheus::MetricFamily>& families() const { return families_; }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void AddGroups(const v1::GroupsReply& reply, Page& page) {
  Counts groups = Zeros({"forming", "active", "suspended", "closing", "failed"});
  Counts ranks = Zeros({"joining", "active", "left", "lost", "unknown"});
  for (const v1::GroupInfo& group : reply.groups()) {
    ++groups[group.state()];
    for (const v1::GroupInfo::Member& member : group.members()) ++ranks[member.state()];
  }
  page.Family("groups", "Groups, by state.").AddEach("state", groups);
  page.Family("ranks", "Ranks, by state.").AddEach("state", ranks);
}

// Groups that get the same labels (other job keys, generations, or names cut short) share a series.
void AddWaits(const v1::GroupsReply& reply, Page& page) {
  std::map<uint32_t, Counts> waits;
  for (const v1::GroupInfo& group : reply.groups()) {
    if (group.waited_ms() == 0) continue;
    uint64_t& longest = waits[group.uid()][Printable(group.name(), Metrics::kMaxLabelBytes)];
    longest = std::max(longest, group.waited_ms());
  }
  page.Family("group_wait_seconds", "The longest present wait of any rank of a group.");
  for (const auto& [uid, by_name] : waits) {
    std::vector<std::pair<uint64_t, std::string>> longest;
    for (const auto& [name, waited_ms] : by_name) longest.emplace_back(waited_ms, name);
    std::ranges::sort(longest, std::greater());
    longest.resize(std::min(longest.size(), Metrics::kMaxGroupsPerUid));
    for (const auto& [waited_ms, name] : longest) {
      page.Add(static_cast<double>(waited_ms) / 1000,
               {{"uid", std::to_string(uid)}, {"group", name}});
    }
  }
}

std::vector<prometheus::ClientMetric::Label> LabelsOf(const Traffic& group) {
  return {{"uid", std::to_string(group.uid)}, {"group", group.name}};
}

void AddTraffic(const std::vector<Traffic>& groups, Page& page) {
  const auto add_ranks = [&](std::map<int, double> Traffic::* values) {
    for (const Traffic& group : groups) {
      for (const auto& [rank, value] : group.*values) {
        auto labels = LabelsOf(group);
        labels.push_back({"rank", std::to_string(rank)});
        page.Add(value, std::move(labels));
      }
    }
  };
  page.Family("group_calls_total", "Collectives that a group has begun, replays included.");
  for (const Traffic& group : groups) page.Add(group.calls, LabelsOf(group));
  page.Family("group_bytes_total", "Their sizes, on one rank.");
  for (const Traffic& group : groups) page.Add(group.bytes, LabelsOf(group));
  page.Family("rank_awaited_seconds_total", "How long the average other rank has waited for one.");
  add_ranks(&Traffic::awaited_seconds);
  page.Family("straggler_late_ratio", "The fraction of the time by which a straggler is late.");
  add_ranks(&Traffic::late_ratios);
}

void AddQuotas(const v1::StatusReply& status, Page& page) {
  page.Family("quota", "What each uid may hold.").AddEach("resource", ByResource(status.quota()));
  page.Family("usage", "What a uid holds.");
  for (const v1::Usage& usage : status.usage()) {
    for (const auto& [name, amount] : ByResource(usage))
      page.Add(amount, {{"uid", std::to_string(usage.uid())}, {"resource", name}});
  }
}

void AddRetained(const v1::RetainedReply& reply, Page& page) {
  Counts buffers = Zeros({"owned", "unknown", "waiting", "published"});
  Counts bytes = buffers;
  for (const v1::RetainedInfo& buffer : reply.buffers()) {
    ++buffers[buffer.state()];
    bytes[buffer.state()] += buffer.bytes();
  }
  page.Family("retained_buffers", "Retained buffers, by state.").AddEach("state", buffers);
  page.Family("retained_bytes", "The size of retained buffers, by state.").AddEach("state", bytes);
}

void AddNodes(const v1::NodesReply& reply, Page& page) {
  if (reply.node().empty()) return;
  Counts nodes = Zeros({"up", "lost"});
  for (const v1::NodeInfo& node : reply.nodes()) ++nodes[node.state()];
  page.Family("nodes", "Nodes, by state, as this one last saw them.").AddEach("state", nodes);
  page.Family("etcd_up", "Whether it is in touch with etcd.")
      .Add(reply.etcd_error().empty() ? 1 : 0);
  page.Family("etcd_requests_total", "Requests to etcd.").Add(reply.etcd_requests());
}

}  // namespace

Metrics::Metrics()
    : started_(time(nullptr)),
      events_("symm_events_total", "Events, as symmctl watch shows them.", {}) {
  // Stalls and failures are events only while somebody watches, so gauges show those.
  for (const char* kind :
       {"formed", "not_formed", "lost", "excluded", "aborted", "ended", "recovered", "retained",
        "claimed", "published", "orphaned", "released", "expired", "refused"}) {
    events_.Add({{"kind", kind}});
  }
}

void Metrics::Count(const v1::Event& event) {
  const prometheus::Labels labels = {{"kind", event.kind()}};
  if (events_.Has(labels)) events_.Add(labels).Increment();
}

std::string Metrics::Render(const v1::StatusReply& status, const v1::GroupsReply& groups,
                            const v1::RetainedReply& retained, const v1::NodesReply& nodes,
                            const v1::HistoryReply& histories) {
  Page page;
  page.Family("build_info", "The daemon's release and protocol.")
      .Add(1, {{"version", SYMM_VERSION_STRING}, {"protocol", std::to_string(kProtocolVersion)}});
  page.Family("start_time_seconds", "When the daemon started, since the Unix epoch.").Add(started_);
  page.Family("clients", "Connected clients.").Add(status.clients());
  page.Family("allocations", "Windows and scratch.").Add(status.allocations());
  page.Family("allocated_bytes", "Their size, over all ranks.").Add(status.allocated_bytes());
  page.Family("multicast_slots", "Multicast objects that may exist.").Add(status.multicast_slots());
  page.Family("multicast_slots_used", "Multicast objects that exist.")
      .Add(status.multicast_slots_used());
  AddGroups(groups, page);
  AddWaits(groups, page);
  AddTraffic(traffic_.Update(histories), page);
  AddQuotas(status, page);
  AddRetained(retained, page);
  AddNodes(nodes, page);
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(page.families()) + serializer.Serialize(events_.Collect());
}

}  // namespace symm::daemon

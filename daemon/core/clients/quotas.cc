#include "daemon/core/clients/quotas.h"

#include <algorithm>
#include <array>

#include "daemon/core/state.h"
#include "platform/text.h"

namespace symm::daemon {
namespace {

struct Kind {
  const char* noun;
  const char* setting;
  Resource quota;
  void (v1::Usage::*set)(uint64_t);
};

constexpr std::array<Kind, 7> kKinds = {{
    {"connections", "max-connections", &Quotas::connections, &v1::Usage::set_connections},
    {"groups", "max-groups", &Quotas::groups, &v1::Usage::set_groups},
    {"ranks", "max-ranks", &Quotas::ranks, &v1::Usage::set_ranks},
    {"windows", "max-windows", &Quotas::windows, &v1::Usage::set_windows},
    {"descriptors", "max-descriptors", &Quotas::descriptors, &v1::Usage::set_descriptors},
    {"retained buffers", "max-retained-buffers", &Quotas::retained_buffers,
     &v1::Usage::set_retained_buffers},
    {"retained", "max-retained-bytes", &Quotas::retained_bytes, &v1::Usage::set_retained_bytes},
}};

uint64_t Used(const State& state, uid_t uid, Resource resource) {
  const auto over = [uid](const auto& entries, auto count) {
    uint64_t sum = 0;
    for (const auto& [key, entry] : entries) sum += key.space.uid == uid ? count(entry) : 0;
    return sum;
  };
  const auto over_clients = [&](auto count) {
    uint64_t sum = 0;
    for (const auto& [id, client] : state.clients)
      sum += client.space.uid == uid ? count(client) : 0;
    return sum;
  };
  const auto one = [](const auto&) { return 1; };
  const auto& retained = state.retained.all();
  if (resource == &Quotas::connections) return over_clients(one);
  if (resource == &Quotas::groups) return over(state.groups, one) + over(state.formations, one);
  if (resource == &Quotas::ranks) {
    return over(state.groups, std::mem_fn(&Group::CountRanks)) +
           over(state.formations, [](const Formation& each) { return each.arrivals().size(); });
  }
  if (resource == &Quotas::windows) return over(state.groups, std::mem_fn(&Group::CountWindows));
  if (resource == &Quotas::descriptors) {
    return over_clients([](const Client& client) { return client.deposits.size(); }) +
           over(state.groups, std::mem_fn(&Group::CountDescriptors)) + over(retained, one);
  }
  if (resource == &Quotas::retained_buffers) return over(retained, one);
  return over(retained, [](const Retained& each) { return each.record.buffer().segment_bytes(); });
}

}  // namespace

absl::Status QuotaMeter::CheckRoom(uid_t uid, Resource resource, uint64_t more) const {
  const Kind& kind = *std::ranges::find(kKinds, resource, &Kind::quota);
  const uint64_t quota = limits_.*kind.quota;
  const uint64_t used = Used(state_, uid, resource);
  if (used <= quota && more <= quota - used) return absl::OkStatus();
  const auto amount = [&](uint64_t value) {
    return resource == &Quotas::retained_bytes ? HumanBytes(value) : std::to_string(value);
  };
  return Error(absl::StatusCode::kResourceExhausted,
               "uid %d has %s %s, and %s more would pass its quota of %s; give some up, or raise "
               "symmd's %s",
               uid, amount(used), kind.noun, amount(more), amount(quota), kind.setting);
}

v1::Usage QuotaMeter::UsageOf(uid_t uid) const {
  v1::Usage usage;
  usage.set_uid(uid);
  for (const Kind& kind : kKinds) (usage.*kind.set)(Used(state_, uid, kind.quota));
  return usage;
}

v1::Usage AsUsage(const Quotas& quotas) {
  v1::Usage usage;
  for (const Kind& kind : kKinds) (usage.*kind.set)(quotas.*kind.quota);
  return usage;
}

}  // namespace symm::daemon

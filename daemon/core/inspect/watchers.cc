#include "daemon/core/inspect/watchers.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "daemon/core/inspect/diagnosis.h"
#include "platform/text.h"

namespace symm::daemon {

void Watchers::Flush(Watcher& watcher) {
  if (!watcher.reply) return;
  outbox_.Send(watcher.reply, std::exchange(watcher.queued, {}));
  watcher.deadline = absl::InfiniteFuture();
}

void Watchers::Watch(ClientId client, absl::Time deadline, Reply<v1::WatchReply> reply) {
  const bool first = !watchers_.contains(client);
  const auto same_uid = [&](const auto& entry) {
    return state_.clients.Find(entry.first)->space.uid == state_.clients.Find(client)->space.uid;
  };
  if (first && std::cmp_greater_equal(std::ranges::count_if(watchers_, same_uid), kMaxPerUid)) {
    outbox_.Send(reply, Error(absl::StatusCode::kResourceExhausted,
                              "a uid may have at most %d clients watching", kMaxPerUid));
    return;
  }
  Watcher& watcher = watchers_[client];
  Flush(watcher);
  watcher.reply = std::move(reply);
  watcher.deadline = deadline;
  if (first || !watcher.queued.events().empty()) Flush(watcher);
}

void Watchers::Remove(ClientId client, const absl::Status& cause) {
  if (auto entry = watchers_.extract(client)) outbox_.Send(entry.mapped().reply, cause);
  if (watchers_.empty()) told_.clear();
}

void Watchers::Publish(const std::vector<ScopedEvent>& events) {
  for (auto& [client, watcher] : watchers_) {
    v1::WatchReply& queued = watcher.queued;
    for (const ScopedEvent& each : events) {
      if (!state_.clients.Sees(client, each.space)) continue;
      if (queued.events_size() < kMaxQueued) {
        *queued.add_events() = each.event;
      } else {
        queued.set_dropped(queued.dropped() + 1);
      }
    }
    if (!queued.events().empty()) Flush(watcher);
  }
}

void Watchers::Survey(absl::Time now) {
  decltype(told_) current;
  const auto consider = [&](const QualifiedName& name, const v1::GroupInfo& info, bool failed) {
    if (!failed && absl::Milliseconds(info.waited_ms()) < kStall) return;
    const char* kind = failed ? "failed" : "stalled";
    if (told_.contains(*current.emplace(name, info.id(), kind).first)) return;
    outbox_.Log(kind, name, info.id(), info.generation(),
                absl::StrFormat("group %s (uid %d) has %s: %s", Quote(name.name), name.space.uid,
                                kind, absl::StrJoin(info.diagnosis(), "; ")));
  };
  const auto watched = [&](const Namespace& space) {
    return std::ranges::any_of(
        watchers_, [&](const auto& entry) { return state_.clients.Sees(entry.first, space); });
  };
  for (const auto& [key, group] : state_.groups) {
    if (!watched(key.space)) continue;
    const v1::GroupInfo info = Examine(state_, group, now, /*in_detail=*/false);
    // The other failures were events when they happened.
    consider(group.name(), info, info.state() == "failed" && group.broken().ok());
  }
  for (const auto& [name, formation] : state_.formations) {
    if (watched(name.space)) consider(name, Examine(state_, name, formation, now), false);
  }
  told_ = std::move(current);
}

absl::Time Watchers::Expire(absl::Time now) {
  if (watchers_.empty()) return absl::InfiniteFuture();
  if (now >= next_survey_) {
    Survey(now);
    next_survey_ = now + absl::Seconds(1);
  }
  absl::Time soonest = next_survey_;
  for (auto& [client, watcher] : watchers_) {
    if (now >= watcher.deadline) Flush(watcher);
    soonest = std::min(soonest, watcher.deadline);
  }
  return soonest;
}

}  // namespace symm::daemon

#include "daemon/cluster/etcd/mirror.h"

#include <algorithm>

#include "platform/text.h"

namespace symm::daemon {

absl::Status Mirror::Follow(Etcd& etcd, const std::set<std::string>& prefixes) {
  for (auto next = copies_.begin(); next != copies_.end();) {
    const auto copy = next++;
    if (prefixes.contains(copy->first)) continue;
    pb::WatchRequest request;
    request.mutable_cancel()->set_watch_id(copy->second.watch);
    watches_.erase(copy->second.watch);
    copies_.erase(copy);
    SYMM_RETURN_IF_ERROR(etcd.Watch(request));
  }
  for (const std::string& prefix : prefixes) {
    if (copies_.contains(prefix)) continue;
    copies_[prefix].watch = ++last_watch_;
    watches_[last_watch_] = prefix;
    pb::WatchRequest request;
    request.mutable_create()->set_key(prefix);
    request.mutable_create()->set_range_end(EndOf(prefix));
    request.mutable_create()->set_watch_id(last_watch_);
    SYMM_RETURN_IF_ERROR(etcd.Watch(request));
  }
  return absl::OkStatus();
}

absl::Status Mirror::Refresh(Etcd& etcd) {
  for (auto& [prefix, copy] : copies_) copy.folder.erased.clear();
  SYMM_ASSIGN_OR_RETURN(const std::vector<pb::WatchResponse> batch, etcd.TakeNews());
  for (const pb::WatchResponse& news : batch) SYMM_RETURN_IF_ERROR(Take(etcd, news));
  return absl::OkStatus();
}

absl::Status Mirror::Take(Etcd& etcd, const pb::WatchResponse& news) {
  const auto watch = watches_.find(news.watch_id());
  // A watch that etcd refuses comes back with no ID. One that falls behind a compaction ends.
  if (news.canceled() && (news.created() || watch != watches_.end())) {
    return Error(absl::StatusCode::kUnavailable, "etcd at %s ended a watch: %s",
                 etcd.endpoint().Text(),
                 news.compact_revision() != 0 ? "it fell behind a compaction"
                                              : Printable(news.cancel_reason(), 400));
  }
  if (watch == watches_.end()) {
    if (!news.created() || news.watch_id() > 0) return absl::OkStatus();
    return absl::UnimplementedError("etcd at " + etcd.endpoint().Text() + " is older than 3.4");
  }
  const std::string& prefix = watch->second;
  Copy& copy = copies_.at(prefix);
  Folder& folder = copy.folder;
  const auto name_of = [&](const pb::KeyValue& entry) {
    return entry.key().substr(std::min(prefix.size(), entry.key().size()));
  };
  if (news.created()) {
    SYMM_ASSIGN_OR_RETURN(const pb::RangeResponse listed, etcd.Range(prefix, EndOf(prefix)));
    folder.revision = listed.header().revision();
    for (const pb::KeyValue& entry : listed.kvs())
      folder.entries[name_of(entry)] = {entry.value(), entry.mod_revision()};
    copy.current = true;
  }
  // The changes of one revision come together.
  const int64_t known = folder.revision;
  for (const pb::WatchResponse::Event& event : news.events()) {
    const pb::KeyValue& entry = event.kv();
    if (entry.mod_revision() <= known) continue;
    folder.revision = entry.mod_revision();
    if (event.type() == pb::WatchResponse::Event::PUT) {
      folder.entries[name_of(entry)] = {entry.value(), entry.mod_revision()};
    } else if (auto gone = folder.entries.extract(name_of(entry))) {
      folder.erased[gone.key()] = std::move(gone.mapped().value);
    }
  }
  return absl::OkStatus();
}

const Folder* Mirror::Find(const std::string& prefix) const {
  const auto found = copies_.find(prefix);
  return found != copies_.end() && found->second.current ? &found->second.folder : nullptr;
}

}  // namespace symm::daemon

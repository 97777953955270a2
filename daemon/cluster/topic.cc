// A topic's keys, and its groups.

#include "daemon/cluster/topic.h"

#include <absl/strings/str_cat.h>

#include "daemon/core/validation.h"
#include "proto/rules.h"

namespace symm::daemon {

// The job key itself never goes to etcd. Names have no NUL.
Topic::Topic(Registry& registry, const std::string& root, std::string node, QualifiedName name)
    : registry_(registry),
      node_(std::move(node)),
      name_(std::move(name)),
      key_(Derive(name_.space.job_key, absl::StrCat(name_.space.uid, " ", name_.name,
                                                    std::string(1, '\0'), name_.scope))),
      prefix_(root + DeriveName(key_, "folder") + "/") {}

std::string Topic::KeyOf(const std::string& secret) const { return Derive(secret, key_); }
std::string Topic::TagOf(const std::string& secret) const {
  return DeriveName(KeyOf(secret), "tag");
}

void Topic::Update(Outlook::Matter matter, absl::Time now) {
  std::map<std::string, Membership> before = std::exchange(groups_, {});
  for (Outlook::Membership& state : matter.groups) {
    const auto same = [&](const auto& entry) { return entry.second.state.id == state.id; };
    const auto known = std::ranges::find_if(before, same);
    Membership& group = known != before.end()
                            ? groups_.insert(before.extract(known)).position->second
                            : groups_[TagOf(state.secret)];
    if (group.key.empty()) {
      group.key = KeyOf(state.secret);
      if (!state.recovered) group.founded = group.vouched_at = now;
    }
    group.state = std::move(state);
  }
  UpdateJoin(matter, now);
}

bool Topic::Hear(const Folder& folder, const Bearings& bearings, absl::Time now) {
  Read(folder);
  verdict_due_ = absl::InfiniteFuture();
  bool news = posted_.attempt() != 0 &&
              (AdoptCharter(now) || HearRefusals(bearings, now) || HearApplications(now));
  for (auto& [tag, group] : groups_) {
    // After news, what the registry last said of the peers is out of date.
    news |=
        HearShares(tag, group, folder, now) || NoticeAbsences(tag, group, folder, bearings, now);
  }
  return news;
}

// A share comes before the application that it replaces, so the node is never without both.
void Topic::Want(std::vector<Writing>& wanted) {
  for (const auto& [tag, group] : groups_) {
    wanted.push_back({prefix_, absl::StrCat(node_, "/group-", tag),
                      group.state.share.SerializeAsString(), group.key});
  }
  if (posted_.attempt() != 0 || refusal_.has_value()) {
    // Once, since a map's order is not fixed.
    if (posted_text_.empty()) {
      v1::Application application = posted_;
      application.set_public_key(pair_.public_key());
      if (refusal_.has_value()) *application.mutable_refusal() = *refusal_;
      posted_text_ = application.SerializeAsString();
    }
    wanted.push_back({prefix_, node_ + "/join", posted_text_, key_});
  }
  ReviseDrafts();
  for (const auto& [tag, draft] : drafts_) {
    wanted.push_back({prefix_, absl::StrCat(node_, "/charter-", tag),
                      draft.charter.SerializeAsString(), key_, draft.conditions});
  }
}

bool Topic::Unseal(const std::string& key, const std::string& name, const Folder::Entry& entry,
                   google::protobuf::Message& message) {
  unreadable_.erase(name);
  const absl::StatusOr<std::string> body = Unwrap(entry.value);
  const std::optional<std::string> plain = body.ok() ? Open(key, name, *body) : std::nullopt;
  if (plain.has_value() && message.ParseFromString(*plain)) return true;
  unreadable_[name] = body.ok() ? "is damaged" : std::string(body.status().message());
  return false;
}

void Topic::Read(const Folder& folder) {
  std::erase_if(read_, [&](const auto& entry) {
    const auto& [name, revision] = entry;
    const auto now = folder.entries.find(name);
    if (now != folder.entries.end() && now->second.revision == revision) return false;
    if (name.ends_with("/join")) applications_.erase(name.substr(0, name.rfind('/')));
    charters_.erase(name);
    declined_.erase(name);
    unreadable_.erase(name);
    return true;
  });
  for (const auto& [name, entry] : folder.entries) {
    if (!read_.emplace(name, entry.revision).second) continue;
    const std::string node = name.substr(0, name.find('/'));
    const std::string kind = CheckNodeName("node", node).ok() ? name.substr(node.size()) : "";
    v1::Application application;
    v1::Charter charter;
    absl::Status valid;
    if (kind == "/join") {
      if (node == node_ || !Unseal(key_, name, entry, application)) continue;
      valid = Validate(application);
      if (valid.ok()) applications_[node] = {std::move(application), entry.revision};
    } else if (kind.starts_with("/charter-")) {
      if (!Unseal(key_, name, entry, charter)) continue;
      valid = Validate(charter);
      if (valid.ok()) charters_[name] = std::move(charter);
    } else if (!kind.starts_with("/group-")) {
      unreadable_[name] = "has a name that symmd does not use";
    }
    if (!valid.ok()) unreadable_[name] = absl::StrCat("makes no sense: ", valid.message());
  }
}

bool Topic::HearShares(const std::string& tag, Membership& group, const Folder& folder,
                       absl::Time now) {
  std::multimap<int64_t, Shares::value_type> by_age;
  for (const auto& [node, peer] : group.state.peers) {
    const auto entry = folder.entries.find(absl::StrCat(node, "/group-", tag));
    if (entry == folder.entries.end()) continue;
    const int64_t revision = entry->second.revision;
    v1::Share share;
    if (std::exchange(group.heard[node], revision) != revision &&
        Unseal(group.key, entry->first, entry->second, share)) {
      by_age.emplace(revision, std::pair(node, std::move(share)));
    }
  }
  if (by_age.empty()) return false;
  Shares shares;
  for (auto& [revision, share] : by_age) shares.push_back(std::move(share));
  registry_.HearFromNodes({group.state.id, name_.space}, shares, now);
  return true;
}

std::optional<NodeFate> Topic::FateOf(const std::string& node, Membership& group,
                                      const Bearings& bearings, absl::Time now) {
  // The end of a lease reaches this folder and that of the nodes at once, but not in one message.
  constexpr absl::Duration kSkew = absl::Milliseconds(200);
  const auto passed = [&](absl::Time time) {
    if (now < time) verdict_due_ = std::min(verdict_due_, time);
    return now >= time;
  };
  const Outlook::Peer& peer = group.state.peers.at(node);
  if (!peer.heard && !group.state.recovered) return NodeFate::kWithdrew;
  // After an outage every lease may have ended, and each node gets the length of one to come back.
  if (group.founded < bearings.in_touch_since && !passed(bearings.in_touch_since + bearings.lease))
    return std::nullopt;

  if (!bearings.is_up(node)) {
    group.missing.erase(node);
    return peer.given_up ? std::nullopt : std::optional(NodeFate::kSilent);
  }
  const absl::Time missing = group.missing.emplace(node, now).first->second;
  if (!peer.given_up && !group.state.finished)
    return bearings.granted_at > group.vouched_at ? NodeFate::kWentOn : NodeFate::kSilent;
  // The node whose rank is the last to go takes its key away without a word. One that is back from
  // being lost may yet hear from its ranks.
  if (!passed(missing + (peer.given_up ? bearings.lease : kSkew))) return std::nullopt;
  return NodeFate::kFinished;
}

bool Topic::NoticeAbsences(const std::string& tag, Membership& group, const Folder& folder,
                           const Bearings& bearings, absl::Time now) {
  bool news = false;
  bool all_there = true;
  for (const auto& [node, peer] : group.state.peers) {
    if (folder.entries.contains(absl::StrCat(node, "/group-", tag)) ||
        (!peer.heard && ApplicationFor(group.state.roster, node) != nullptr)) {
      group.missing.erase(node);
      continue;
    }
    all_there &= peer.given_up;
    if (const std::optional<NodeFate> fate = FateOf(node, group, bearings, now)) {
      registry_.NoteFate({group.state.id, name_.space}, node, *fate, now);
      news = true;
    }
  }
  if (all_there) group.vouched_at = now;
  return news;
}

}  // namespace symm::daemon

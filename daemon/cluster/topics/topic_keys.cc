#include "daemon/cluster/topics/topic_keys.h"

#include <absl/strings/str_cat.h>

#include "daemon/cluster/topics/sealing.h"
#include "daemon/core/member.h"
#include "daemon/core/validation.h"
#include "proto/rules.h"

namespace symm::daemon {

// The job key itself never goes to etcd. Names have no NUL.
TopicKeys::TopicKeys(const std::string& root, std::string node, QualifiedName name)
    : node_(std::move(node)),
      name_(std::move(name)),
      key_(Derive(name_.space.job_key, absl::StrCat(name_.space.uid, " ", name_.name,
                                                    std::string(1, '\0'), name_.scope))),
      prefix_(root + DeriveName(key_, "folder") + "/") {}

std::string TopicKeys::KeyOf(const std::string& secret) const { return Derive(secret, key_); }
std::string TopicKeys::TagOf(const std::string& secret) const {
  return DeriveName(KeyOf(secret), "tag");
}

bool TopicKeys::Unseal(const std::string& key, const std::string& name, const Folder::Entry& entry,
                       google::protobuf::Message& message) {
  unreadable_.erase(name);
  const absl::StatusOr<std::string> body = Unwrap(entry.value);
  const std::optional<std::string> plain = body.ok() ? Open(key, name, *body) : std::nullopt;
  if (plain.has_value() && message.ParseFromString(*plain)) return true;
  unreadable_[name] = body.ok() ? "is damaged" : std::string(body.status().message());
  return false;
}

void TopicKeys::Read(const Folder& folder) {
  std::erase_if(read_, [&](const auto& entry) {
    const auto& [name, revision] = entry;
    const auto now = folder.entries.find(name);
    if (now != folder.entries.end() && now->second.revision == revision) return false;
    if (name.ends_with("/join")) joins_.erase(name.substr(0, name.rfind('/')));
    rosters_.erase(name);
    unreadable_.erase(name);
    return true;
  });
  for (const auto& [name, entry] : folder.entries) {
    if (!read_.emplace(name, entry.revision).second) continue;
    const std::string node = name.substr(0, name.find('/'));
    const std::string kind = CheckNodeName("node", node).ok() ? name.substr(node.size()) : "";
    v1::JoinState join;
    v1::Roster roster;
    absl::Status valid;
    if (kind == "/join") {
      if (node == node_ || !Unseal(key_, name, entry, join)) continue;
      valid = Validate(join);
      if (valid.ok()) joins_[node] = {std::move(join), entry.revision};
    } else if (kind.starts_with("/charter-")) {
      if (!Unseal(key_, name, entry, roster)) continue;
      valid = Validate(roster);
      if (valid.ok()) rosters_[name] = {std::move(roster), entry.revision};
    } else if (!kind.starts_with("/group-")) {
      unreadable_[name] = "has a name that symmd does not use";
    }
    if (!valid.ok()) unreadable_[name] = absl::StrCat("makes no sense: ", valid.message());
  }
}

const v1::JoinState* TopicKeys::JoinFor(const v1::Roster& roster, const std::string& node) const {
  const auto found = joins_.find(node);
  if (found == joins_.end()) return nullptr;
  const auto listed = [&](const v1::JoinState::Rank& waiting) {
    const int rank = waiting.request().rank();
    return rank < roster.ranks_size() && roster.ranks(rank).node() == node &&
           SameRequest(roster.ranks(rank), waiting.info());
  };
  const v1::JoinState& join = found->second.message;
  return std::ranges::any_of(join.ranks(), listed) ? &join : nullptr;
}

}  // namespace symm::daemon

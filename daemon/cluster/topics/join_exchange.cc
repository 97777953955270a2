#include "daemon/cluster/topics/join_exchange.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "platform/random.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

bool Invites(const v1::Roster& roster, const std::string& public_key) {
  return std::ranges::count(roster.secrets(), public_key, &v1::Roster::SealedSecret::public_key) >
         0;
}

}  // namespace

void JoinExchange::Update(const Snapshot::Topic& topic, absl::Time now) {
  // A refusal names the attempts that it ends, so a rank that tries again at once is not hit by it.
  for (const Snapshot::Refusal& refusal : topic.refusals) {
    if (refusal.attempt != posted_.attempt()) continue;
    ToProto(refusal.cause, refusal_.emplace().mutable_cause());
    refusal_->add_attempts(refusal.attempt);
    for (const auto& [node, attempt] : met_) refusal_->add_attempts(*spent_.insert(attempt).first);
    refusal_ends_ = now + Formation::kGrace;
  }
  if (refusal_.has_value() && now >= refusal_ends_) {
    refusal_.reset();
    posted_text_.clear();
  }
  due_ = refusal_.has_value() ? refusal_ends_ : absl::InfiniteFuture();

  const std::optional<Snapshot::Join>& join = topic.join;
  has_waiting_ranks_ = join.has_value();
  if (posted_.attempt() != 0 && (!join || join->state.attempt() != posted_.attempt())) {
    posted_.Clear();
    posted_text_.clear();
    met_.clear();
  }
  if (!join.has_value()) return;
  if (now < join->latest_arrival + kBatching) {
    due_ = std::min(due_, join->latest_arrival + kBatching);
  } else if (!google::protobuf::util::MessageDifferencer::Equals(posted_, join->state)) {
    posted_ = join->state;
    posted_text_.clear();
    ++edition_;
  }
}

bool JoinExchange::Apply(const LeaseView& leases, absl::Time now) {
  return posted_.attempt() != 0 &&
         (ApplyRosters(now) || ApplyRefusals(leases, now) || ApplyJoins(now));
}

void JoinExchange::AddDesired(std::vector<DesiredKey>& desired) {
  if (has_key()) {
    // Once, since a map's order is not fixed.
    if (posted_text_.empty()) {
      v1::JoinState join = posted_;
      join.set_public_key(pair_.public_key());
      if (refusal_.has_value()) *join.mutable_refusal() = *refusal_;
      posted_text_ = join.SerializeAsString();
    }
    desired.push_back({keys_.prefix(), keys_.node() + "/join", posted_text_, keys_.key()});
  }
  ReviseDrafts();
  for (const auto& [tag, draft] : drafts_) {
    desired.push_back({keys_.prefix(), absl::StrCat(keys_.node(), "/charter-", tag),
                       draft.roster.SerializeAsString(), keys_.key(), draft.conditions});
  }
}

bool JoinExchange::ApplyRosters(absl::Time now) {
  std::erase_if(declined_,
                [&](const auto& entry) { return !keys_.rosters().contains(entry.first); });
  for (const auto& [name, parsed] : keys_.rosters()) {
    const std::pair trial(parsed.revision, edition_);
    if (std::exchange(declined_[name], trial) == trial) continue;
    const v1::Roster& roster = parsed.message;
    const std::string tag = name.substr(name.rfind('-') + 1);
    for (const v1::Roster::SealedSecret& sealed : roster.secrets()) {
      if (groups_.contains(tag) || sealed.public_key() != pair_.public_key()) continue;
      const std::optional<std::string> agreed = pair_.Agree(roster.public_key());
      const std::optional<std::string> secret =
          agreed.has_value() ? Open(*agreed, tag, sealed.secret()) : std::nullopt;
      if (!secret.has_value() || secret->size() != kSecretBytes) continue;
      if (registry_.Replicate(now, &Replicator::ApplyRoster, keys_.name(), roster, *secret, now))
        return true;
    }
  }
  return false;
}

bool JoinExchange::ApplyRefusals(const LeaseView& leases, absl::Time now) {
  absl::Status cause;
  for (const auto& [node, join] : keys_.joins()) {
    const v1::JoinState::Refusal& refusal = join.message.refusal();
    spent_.insert(refusal.attempts().begin(), refusal.attempts().end());
    if (std::ranges::count(refusal.attempts(), posted_.attempt()) > 0)
      cause.Update(FromProto(refusal.cause()));
  }
  for (const auto& [node, attempt] : met_) {
    if (now >= leases.in_touch_since + leases.lease && !leases.is_up(node) &&
        !keys_.joins().contains(node) && !spent_.contains(attempt))
      cause.Update(absl::AbortedError("node " + node + " was lost while its ranks waited to join"));
  }
  if (cause.ok()) return false;
  registry_.Replicate(now, &Replicator::RefuseJoin, keys_.name(), posted_.attempt(), cause);
  return true;
}

bool JoinExchange::ApplyJoins(absl::Time now) {
  JoinStates others;
  std::map<std::string, int64_t> conditions;
  std::string summary = absl::StrCat(edition_);
  for (const auto& [node, join] : keys_.joins()) {
    const uint64_t attempt = join.message.attempt();
    const auto has_it = [&](const auto& entry) {
      return keys_.JoinFor(entry.second.local.roster, node) != nullptr;
    };
    if (attempt == 0 || spent_.contains(attempt) || std::ranges::any_of(groups_, has_it)) continue;
    others[node] = join.message;
    met_[node] = attempt;
    conditions[absl::StrCat(keys_.prefix(), node, "/join")] = join.revision;
    absl::StrAppend(&summary, " ", node, " ", join.revision);
  }
  if (std::exchange(last_applied_, summary) == summary) return false;

  const std::optional<v1::Roster> roster = registry_.Replicate(
      now, &Replicator::ApplyJoins, keys_.name(), posted_.attempt(), others, now);
  if (!roster.has_value()) return true;
  std::set<std::string> public_keys = {pair_.public_key()};
  for (const auto& [node, join] : others) public_keys.insert(join.public_key());
  // One that may have been written must stand, or the nodes could make different groups.
  for (auto& [tag, draft] : drafts_) {
    if (draft.attempt != posted_.attempt() || draft.ranks != roster->SerializeAsString()) continue;
    draft.conditions = conditions;
    draft.Invite(pair_, tag, public_keys);
    return true;
  }
  std::erase_if(drafts_, [](const auto& entry) { return entry.second.attempt != 0; });
  const std::string secret = RandomBytes(kSecretBytes);
  const std::string tag = keys_.TagOf(secret);
  drafts_[tag] = {*roster, secret, posted_.attempt(), roster->SerializeAsString(), conditions};
  drafts_[tag].Invite(pair_, tag, public_keys);
  return true;
}

void JoinExchange::Draft::Invite(const KeyPair& pair, const std::string& tag,
                                 const std::set<std::string>& public_keys) {
  roster.set_public_key(pair.public_key());
  for (const std::string& public_key : public_keys) {
    if (Invites(roster, public_key)) continue;
    const std::optional<std::string> agreed = pair.Agree(public_key);
    if (!agreed.has_value()) continue;
    v1::Roster::SealedSecret& sealed = *roster.add_secrets();
    sealed.set_public_key(public_key);
    sealed.set_secret(Seal(*agreed, tag, secret));
  }
}

// A roster stays until every node has taken it up. A daemon that restarts before then has a new
// key, for which any node of the group writes one.
void JoinExchange::ReviseDrafts() {
  std::erase_if(drafts_, [&](const auto& entry) {
    const uint64_t attempt = entry.second.attempt;
    return !groups_.contains(entry.first) && (attempt == 0 || attempt != posted_.attempt());
  });
  for (const auto& [tag, group] : groups_) {
    std::set<std::string> waiting;
    bool uninvited = false;
    for (const auto& [node, peer] : group.local.peers) {
      const v1::JoinState* join = peer.heard ? nullptr : keys_.JoinFor(group.local.roster, node);
      if (join == nullptr) continue;
      waiting.insert(join->public_key());
      uninvited |= std::ranges::none_of(keys_.rosters(), [&](const auto& entry) {
        return entry.first.ends_with(tag) && Invites(entry.second.message, join->public_key());
      });
    }
    if (waiting.empty()) drafts_.erase(tag);
    if (!uninvited && !drafts_.contains(tag)) continue;
    Draft& draft =
        drafts_.try_emplace(tag, Draft{group.local.roster, group.local.secret}).first->second;
    draft.attempt = 0;
    draft.conditions.clear();
    draft.Invite(pair_, tag, waiting);
  }
}

}  // namespace symm::daemon

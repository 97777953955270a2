// How a topic's nodes come to form a group.
//
// Each posts its waiting ranks. When they are complete, rank 0's node writes a charter, on the
// condition that no application has changed. Every node, that one too, makes the group when it
// reads the charter.

#include <absl/strings/str_cat.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "daemon/cluster/topic.h"
#include "platform/random.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

bool Invites(const v1::Charter& charter, const std::string& public_key) {
  return std::ranges::count(charter.invitations(), public_key,
                            &v1::Charter::Invitation::public_key) > 0;
}

}  // namespace

void Topic::UpdateJoin(Outlook::Matter& matter, absl::Time now) {
  // A refusal names the attempts that it ends, so a rank that tries again at once is not hit by it.
  for (const Outlook::Refusal& refusal : matter.refusals) {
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

  join_ = std::move(matter.join);
  if (posted_.attempt() != 0 && (!join_ || join_->application.attempt() != posted_.attempt())) {
    posted_.Clear();
    posted_text_.clear();
    met_.clear();
  }
  if (!join_.has_value()) return;
  if (now < join_->latest_arrival + kGathering) {
    due_ = std::min(due_, join_->latest_arrival + kGathering);
  } else if (!google::protobuf::util::MessageDifferencer::Equals(posted_, join_->application)) {
    posted_ = join_->application;
    posted_text_.clear();
    ++edition_;
  }
}

const v1::Application* Topic::ApplicationFor(const v1::Charter& roster,
                                             const std::string& node) const {
  const auto found = applications_.find(node);
  if (found == applications_.end()) return nullptr;
  const auto seated = [&](const v1::Application::Applicant& applicant) {
    const int rank = applicant.request().rank();
    return rank < roster.seats_size() && roster.seats(rank).node() == node &&
           roster.seats(rank).instance() == applicant.seat().instance() &&
           roster.seats(rank).key() == applicant.seat().key();
  };
  const v1::Application& application = found->second.message;
  return std::ranges::any_of(application.applicants(), seated) ? &application : nullptr;
}

bool Topic::AdoptCharter(absl::Time now) {
  for (const auto& [name, charter] : charters_) {
    if (std::exchange(declined_[name], edition_) == edition_) continue;
    const std::string tag = name.substr(name.rfind('-') + 1);
    for (const v1::Charter::Invitation& invitation : charter.invitations()) {
      if (groups_.contains(tag) || invitation.public_key() != pair_.public_key()) continue;
      const std::optional<std::string> agreed = pair_.Agree(charter.public_key());
      const std::optional<std::string> secret =
          agreed.has_value() ? Open(*agreed, tag, invitation.secret()) : std::nullopt;
      if (!secret.has_value() || secret->size() != kSecretBytes) continue;
      if (registry_.Adopt(name_, charter, *secret, now)) return true;
    }
  }
  return false;
}

bool Topic::HearRefusals(const Bearings& bearings, absl::Time now) {
  absl::Status cause;
  for (const auto& [node, application] : applications_) {
    const v1::Application::Refusal& refusal = application.message.refusal();
    spent_.insert(refusal.attempts().begin(), refusal.attempts().end());
    if (std::ranges::count(refusal.attempts(), posted_.attempt()) > 0)
      cause.Update(FromProto(refusal.cause()));
  }
  for (const auto& [node, attempt] : met_) {
    if (now >= bearings.in_touch_since + bearings.lease && !bearings.is_up(node) &&
        !applications_.contains(node) && !spent_.contains(attempt))
      cause.Update(absl::AbortedError("node " + node + " was lost while its ranks waited to join"));
  }
  if (!cause.ok()) registry_.RefuseJoin(name_, posted_.attempt(), cause, now);
  return !cause.ok();
}

bool Topic::HearApplications(absl::Time now) {
  Applications others;
  std::map<std::string, int64_t> conditions;
  std::string summary = absl::StrCat(edition_);
  for (const auto& [node, application] : applications_) {
    const uint64_t attempt = application.message.attempt();
    const auto has_it = [&, &node = node](const auto& entry) {
      return ApplicationFor(entry.second.state.roster, node) != nullptr;
    };
    if (attempt == 0 || spent_.contains(attempt) || std::ranges::any_of(groups_, has_it)) continue;
    others[node] = application.message;
    met_[node] = attempt;
    conditions[absl::StrCat(prefix_, node, "/join")] = application.revision;
    absl::StrAppend(&summary, " ", node, " ", application.revision);
  }
  if (std::exchange(last_told_, summary) == summary) return false;

  const std::optional<v1::Charter> roster =
      registry_.HearOfJoin(name_, posted_.attempt(), others, now);
  if (!roster.has_value()) return true;
  std::set<std::string> public_keys = {pair_.public_key()};
  for (const auto& [node, application] : others) public_keys.insert(application.public_key());
  // One that may have been written must stand, or the nodes could make different groups.
  for (auto& [tag, draft] : drafts_) {
    if (draft.attempt != posted_.attempt() || draft.roster != roster->SerializeAsString()) continue;
    draft.conditions = conditions;
    draft.Invite(pair_, tag, public_keys);
    return true;
  }
  std::erase_if(drafts_, [](const auto& entry) { return entry.second.attempt != 0; });
  const std::string secret = RandomBytes(kSecretBytes);
  const std::string tag = TagOf(secret);
  drafts_[tag] = {*roster, secret, posted_.attempt(), roster->SerializeAsString(), conditions};
  drafts_[tag].Invite(pair_, tag, public_keys);
  return true;
}

void Topic::Draft::Invite(const KeyPair& pair, const std::string& tag,
                          const std::set<std::string>& public_keys) {
  charter.set_public_key(pair.public_key());
  for (const std::string& public_key : public_keys) {
    if (Invites(charter, public_key)) continue;
    const std::optional<std::string> agreed = pair.Agree(public_key);
    if (!agreed.has_value()) continue;
    v1::Charter::Invitation& invitation = *charter.add_invitations();
    invitation.set_public_key(public_key);
    invitation.set_secret(Seal(*agreed, tag, secret));
  }
}

// A charter stays until every node has taken it up. A daemon that restarts before then has a new
// key, for which any node of the group writes one.
void Topic::ReviseDrafts() {
  std::erase_if(drafts_, [&](const auto& entry) {
    const uint64_t attempt = entry.second.attempt;
    return !groups_.contains(entry.first) && (attempt == 0 || attempt != posted_.attempt());
  });
  for (const auto& [tag, group] : groups_) {
    std::set<std::string> waiting;
    bool uninvited = false;
    for (const auto& [node, peer] : group.state.peers) {
      const v1::Application* application =
          peer.heard ? nullptr : ApplicationFor(group.state.roster, node);
      if (application == nullptr) continue;
      waiting.insert(application->public_key());
      uninvited |= std::ranges::none_of(charters_, [&, &tag = tag](const auto& entry) {
        return entry.first.ends_with(tag) && Invites(entry.second, application->public_key());
      });
    }
    if (waiting.empty()) drafts_.erase(tag);
    if (!uninvited && !drafts_.contains(tag)) continue;
    Draft& draft =
        drafts_.try_emplace(tag, Draft{group.state.roster, group.state.secret}).first->second;
    draft.attempt = 0;
    draft.conditions.clear();
    draft.Invite(pair_, tag, waiting);
  }
}

}  // namespace symm::daemon

#include "daemon/core/groups/formation_table.h"

#include <algorithm>

#include "platform/random.h"
#include "platform/text.h"
#include "proto/rules.h"

namespace symm::daemon {
namespace {

bool IsOpen(const Formation& formation) { return !formation.settled() && formation.verdict().ok(); }

// The group in which the formation replaces ranks, if it does.
const Group* Predecessor(const GroupTable& groups, const Namespace& space,
                         const Formation& formation) {
  for (const Arrival& arrival : formation.arrivals()) {
    if (!arrival.request.has_succession()) continue;
    const Group* old = groups.Find({arrival.request.succession().member().group_id(), space});
    if (old != nullptr) return old;
  }
  return nullptr;
}

bool FillsVacancies(const Formation& newcomers, const Formation& survivors, const Group& old) {
  return std::ranges::all_of(newcomers.arrivals(), [&](const Arrival& arrival) {
    const v1::JoinRequest& request = arrival.request;
    if (!request.may_replace() || request.size() != old.size()) return false;
    const Member& holder = old.members()[request.rank()];
    return (holder.gone() || holder.excluded) && !survivors.Has(request.rank());
  });
}

}  // namespace

void FormationTable::Add(const QualifiedName& name, Arrival arrival, absl::Time now) {
  const Formation* open = Find(name);
  if (open != nullptr && open->withdrawn() && open->Has(arrival.member.rank))
    Conclude(name, formations_.extract(name).mapped(), now);
  formations_.try_emplace(name, now).first->second.Add(std::move(arrival), now);
}

void FormationTable::AddChild(const Group& parent, Formation formation, absl::Time now) {
  QualifiedName name = parent.name();
  name.name = formation.arrivals().front().request.name();
  const auto remote = [&](int rank) { return parent.members()[rank].remote; };
  if (std::ranges::any_of(formation.origin().ranks, remote)) {
    name.scope = parent.identity().secret + formation.origin().how;
    formation.origin().group_id = parent.identity().id;
    if (const Formation* open = Find(name); open != nullptr && open->withdrawn())
      Conclude(name, formations_.extract(name).mapped(), now);
    if (!formation.settled() && !formations_.contains(name)) {
      formations_.emplace(name, std::move(formation));
      return;
    }
    formation.Cancel(Invalid("the ranks have already asked for this group"));
  }
  Conclude(name, formation, now);
}

std::optional<Arrival> FormationTable::TakeRepeat(const QualifiedName& name,
                                                  const v1::RankInfo& info) {
  for (auto open = formations_.lower_bound({name.space, name.name, name.scope});
       open != formations_.end() && open->first.InAnyLaunch() == name.InAnyLaunch(); ++open) {
    std::optional<Arrival> repeat = open->second.TakeRepeat(info);
    if (!repeat.has_value()) continue;
    if (!open->second.has_local_ranks()) formations_.erase(open);
    return repeat;
  }
  return std::nullopt;
}

void FormationTable::Settle(absl::Time now) {
  PlaceReplacements(now);
  for (auto& [name, formation] : formations_) {
    CheckOrigin(name.space, formation);
    formation.AnswerIfWithdrawn(outbox_);
    if (formation.settled()) Conclude(name, formation, now);
  }
  std::erase_if(formations_, [](const auto& entry) { return entry.second.settled(); });
}

void FormationTable::PlaceReplacements(absl::Time now) {
  for (auto& [name, formation] : formations_) {
    if (!name.space.job_key.empty() || !IsOpen(formation)) continue;
    const Group* old = Predecessor(groups_, name.space, formation);
    for (auto next = formations_.lower_bound(name.InAnyLaunch());
         next != formations_.end() && next->first.name == name.name &&
         next->first.space == name.space;) {
      const auto other = next++;
      if (&other->second == &formation || !IsOpen(other->second)) continue;
      if (old != nullptr && FillsVacancies(other->second, formation, *old)) {
        for (Arrival& arrival : other->second.arrivals()) formation.Add(std::move(arrival), now);
        formations_.erase(other);
      } else {
        formation.NoteOtherLaunch();
        if (old == nullptr) break;
      }
    }
  }
}

void FormationTable::CheckOrigin(const Namespace& space, Formation& formation) const {
  const Group* parent = groups_.Find({formation.origin().group_id, space});
  if (parent == nullptr) return;
  for (const int rank : formation.origin().ranks) {
    const Member& member = parent->members()[rank];
    if (member.gone() || member.excluded)
      formation.Cancel(absl::AbortedError(member.Label() + " went while the new group formed"));
  }
  // A shrink starts with an abort, and needs no more of its parent.
  const bool splits = !formation.arrivals().front().request.has_succession();
  if (splits && !parent->broken().ok() && !absl::IsAborted(parent->broken()))
    formation.Cancel(parent->broken());
}

void FormationTable::Conclude(const QualifiedName& name, Formation& formation, absl::Time now) {
  absl::Status verdict = formation.verdict();
  if (verdict.ok()) {
    return MakeGroup({.name = name,
                      .generation = groups_.LastGeneration(name) + 1,
                      .secret = RandomBytes(kSecretBytes)},
                     std::vector<Member>(formation.arrivals().size()), formation, now);
  }
  if (const std::string hint = observer_->OnJoinFailed(name, formation); !hint.empty())
    verdict = Error(verdict.code(), "%s; %s", verdict.message(), hint);
  outbox_.Log("not_formed", name, 0, 0,
              absl::StrFormat("group %s (uid %d) did not form: %s", Quote(name.name),
                              name.space.uid, verdict.message()));
  for (Arrival& arrival : formation.arrivals()) outbox_.Send(arrival.reply, verdict);
}

void FormationTable::Complete(const QualifiedName& name, uint64_t generation,
                              const std::string& secret, std::vector<Member> members,
                              absl::Time now) {
  MakeGroup({.name = name, .generation = generation, .secret = secret}, std::move(members),
            formations_.extract(name).mapped(), now);
}

void FormationTable::MakeGroup(GroupIdentity identity, std::vector<Member> members,
                               Formation& formation, absl::Time now) {
  for (Arrival& arrival : formation.arrivals())
    members[arrival.request.rank()] = std::move(arrival.member);
  identity.settings = formation.arrivals().front().request.settings();
  identity.created = now;
  identity.state_id = state_id_;
  const Group& group = groups_.Add(std::move(identity), std::move(members));
  group.Log("formed", absl::StrFormat("formed with size %d", group.size()));
  for (Arrival& arrival : formation.arrivals())
    outbox_.Send(arrival.reply, group.ReplyTo(arrival.request.rank()));
}

void FormationTable::Clear(const absl::Status& cause) {
  for (auto& [name, formation] : std::exchange(formations_, {})) {
    for (Arrival& arrival : formation.arrivals()) outbox_.Send(arrival.reply, cause);
  }
}

}  // namespace symm::daemon

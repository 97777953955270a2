#include "daemon/core/groups/launches.h"

#include <algorithm>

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

void PlaceReplacements(std::map<QualifiedName, Formation>& formations, const GroupTable& groups,
                       absl::Time now) {
  for (auto& [name, formation] : formations) {
    if (!name.space.job_key.empty() || !IsOpen(formation)) continue;
    const Group* old = Predecessor(groups, name.space, formation);
    for (auto next = formations.lower_bound(name.InAnyLaunch()); next != formations.end() &&
                                                                 next->first.name == name.name &&
                                                                 next->first.space == name.space;) {
      const auto other = next++;
      if (&other->second == &formation || !IsOpen(other->second)) continue;
      if (old != nullptr && FillsVacancies(other->second, formation, *old)) {
        for (Arrival& arrival : other->second.arrivals()) formation.Add(std::move(arrival), now);
        formations.erase(other);
      } else {
        formation.NoteOtherLaunch();
        if (old == nullptr) break;
      }
    }
  }
}

}  // namespace symm::daemon

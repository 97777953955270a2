#include "daemon/core/launches.h"

#include <algorithm>

namespace symm::daemon {
namespace {

bool IsOpen(const Formation& formation) { return !formation.settled() && formation.verdict().ok(); }

// The group in which the formation replaces ranks, if it does.
const Group* Predecessor(const State& state, const Namespace& space, const Formation& formation) {
  for (const Arrival& arrival : formation.arrivals()) {
    if (!arrival.request.has_succession()) continue;
    const auto old = state.groups.find({arrival.request.succession().member().group_id(), space});
    if (old != state.groups.end()) return &old->second;
  }
  return nullptr;
}

bool FillsVacancies(const Formation& newcomers, const Formation& survivors, const Group& old) {
  return std::ranges::all_of(newcomers.arrivals(), [&](const Arrival& arrival) {
    const v1::JoinRequest& request = arrival.request;
    if (!request.may_replace() || std::cmp_not_equal(request.size(), old.members().size()))
      return false;
    const Member& holder = old.members()[request.rank()];
    return (holder.gone() || holder.excluded) && !survivors.Has(request.rank());
  });
}

}  // namespace

void PlaceReplacements(State& state, absl::Time now) {
  for (auto& [name, formation] : state.formations) {
    if (!name.space.job_key.empty() || !IsOpen(formation)) continue;
    const Group* old = Predecessor(state, name.space, formation);
    for (auto next = state.formations.lower_bound(name.InAnyLaunch());
         next != state.formations.end() && next->first.name == name.name &&
         next->first.space == name.space;) {
      const auto other = next++;
      if (&other->second == &formation || !IsOpen(other->second)) continue;
      if (old != nullptr && FillsVacancies(other->second, formation, *old)) {
        for (Arrival& arrival : other->second.arrivals()) formation.Add(std::move(arrival), now);
        state.formations.erase(other);
      } else {
        formation.NoteOtherLaunch();
        if (old == nullptr) break;
      }
    }
  }
}

}  // namespace symm::daemon

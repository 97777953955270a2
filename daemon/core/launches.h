// What passes between the launches that use one name.
#pragma once

#include "daemon/core/state.h"

namespace symm::daemon {

// Moves ranks that wait under a name into another launch's replacement of exactly those ranks.
// Otherwise launches never meet.
void PlaceReplacements(State& state, absl::Time now);

}  // namespace symm::daemon

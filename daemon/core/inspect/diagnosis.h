// Describes a group, and works out who is holding it up.
#pragma once

#include "daemon/core/state.h"

namespace symm::daemon {

// Shorter waits are ordinary, and get no sentence.
inline constexpr absl::Duration kNoteworthyWait = absl::Milliseconds(500);

// Without `in_detail`, the settings and the members' programs and calls are left out.
v1::GroupInfo Examine(const State& state, const Group& group, absl::Time now, bool in_detail);
v1::GroupInfo Examine(const State& state, const QualifiedName& name, const Formation& formation,
                      absl::Time now);

}  // namespace symm::daemon

// What passes between the launches that use one name.
#pragma once

#include <map>

#include "daemon/core/groups/group_table.h"

namespace symm::daemon {

// Moves ranks that wait under a name into another launch's replacement of exactly those ranks.
// Otherwise launches never meet.
void PlaceReplacements(std::map<QualifiedName, Formation>& formations, const GroupTable& groups,
                       absl::Time now);

}  // namespace symm::daemon

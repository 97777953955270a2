// What `symmctl groups` prints.
#pragma once

#include <ostream>

#include "symm/v1/listings.pb.h"
#include "tools/symmctl/table.h"

namespace symm::ctl {

// A line for each group.
Table TabulateGroups(const v1::GroupsReply& reply, bool with_uids);
// A line for each rank, and the diagnosis.
void PrintInDetail(const v1::GroupInfo& group, bool with_uid, std::ostream& out);

}  // namespace symm::ctl

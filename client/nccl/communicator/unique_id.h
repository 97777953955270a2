// A unique ID is a group's name, and the node that it was made on. Making one needs no daemon, so a
// process may fork afterwards.
#pragma once

#include <string>

#include "client/nccl/abi.h"

namespace symm::nccl {

std::string NewGroupName();
// The same, but with NCCL_COMM_ID set it is the name that every process derives from that.
std::string NameForUniqueId();
// Whether a name is of that kind, and so serves one communicator after another.
bool IsAddress(const std::string& name);
NcclId IdFor(const std::string& name);
// Refuses one from another library or node.
std::string NameIn(const NcclId& id);

// Whether the job's launcher has processes on other nodes, and fewer than `size` on this one.
bool MaySpanNodes(int size);
// Refuses a size that cannot be on one node, by symm's limit or by what the job's launcher says.
// Ranks on the ID's own node can learn of the others in no other way.
void CheckFitsOneNode(int size);

}  // namespace symm::nccl

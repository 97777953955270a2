// A unique ID is a group's name, the node that it was made on, and a bootstrap server. Making one
// needs neither a daemon nor the real NCCL, and a process may fork afterwards.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "client/nccl/abi.h"
#include "client/nccl/bootstrap/endpoint.h"

namespace symm::nccl {

// Where the ranks of a new communicator find each other.
struct Meeting {
  std::string name;
  Endpoint server;  // May be empty.
  bool on_this_node = true;
  bool server_starts_late = false;  // With NCCL_COMM_ID, rank 0 starts it when it arrives.

  uint64_t Topic(const char* step) const { return std::hash<std::string>()(name + " " + step); }
};

// At this process's server, which the name then holds.
Meeting HostMeeting(const std::string& name);
// The same, with a random name.
Meeting NewMeeting();
// The same, but with NCCL_COMM_ID set it is the one that every process derives from that.
Meeting MeetingForUniqueId();
// Whether a name is of that kind, and so serves one communicator after another.
bool IsAddress(const std::string& name);
NcclId IdFor(const Meeting& meeting);
// Refuses one from another library.
Meeting MeetingIn(const NcclId& id);
// For Communicator::TakeName.
std::string PurposeOfShrink(const std::set<int>& excluded);

uint64_t ThisNode();
// Whether the job's launcher shows that so many ranks cannot be on this node.
bool MustSpanNodes(int size);

}  // namespace symm::nccl

// symmctl status, groups, allocations, clients, retained and nodes.
#pragma once

#include <string>

#include "platform/status.h"

namespace symm::ctl {

struct ListingOptions {
  bool json = false;
  bool admin = false;
  std::string name;  // Of one group, to show in detail.
};

absl::Status ShowStatus(const ListingOptions& options);
absl::Status ShowGroups(const ListingOptions& options);
absl::Status ShowAllocations(const ListingOptions& options);
absl::Status ShowClients(const ListingOptions& options);
// An error, after the listing, if the daemon is out of touch with etcd.
absl::Status ShowNodes(const ListingOptions& options);
absl::Status ShowRetained(const ListingOptions& options);

}  // namespace symm::ctl

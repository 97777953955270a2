// symmctl status, groups, allocations, clients and retained.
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
absl::Status ShowRetained(const ListingOptions& options);

}  // namespace symm::ctl

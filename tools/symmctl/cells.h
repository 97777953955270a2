// How the listings' tables show values that several have.
#pragma once

#include <string>

#include "platform/text.h"

namespace symm::ctl {

inline std::string AgeCell(uint64_t seconds) { return HumanDuration(absl::Seconds(seconds)); }

// Enough of a UUID to tell a node's GPUs apart.
inline std::string ShortDevice(const std::string& uuid) { return uuid.substr(0, 12); }

template <typename Info>
const char* MulticastCell(const Info& info) {
  if (info.multicast()) return "yes";
  return info.no_multicast().empty() ? "-" : "no";
}

}  // namespace symm::ctl

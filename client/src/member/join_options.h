#pragma once

#include <symm/core.h>

#include <string>

#include "client/src/device/device.h"

namespace symm::client {

// What a rank asks of its group: the caller's options, whole, and what they refer to. So a new
// field of symm_group_options_t needs no code here, and nor does a new flag.
struct JoinOptions : symm_group_options_t {
  // Checks them, and fills in the defaults from the environment.
  static absl::StatusOr<JoinOptions> Read(const symm_group_options_t& given);

  // Whether any of those flags is set.
  bool Has(uint32_t any) const { return (flags & any) != 0; }
  absl::Status AddFlags(uint32_t added);

  std::string group_name;  // In place of `name`, which is the caller's memory.
  Device* opened_device = nullptr;
  uint64_t pad_bytes = SYMM_DEFAULT_PAD_BYTES;
};

}  // namespace symm::client

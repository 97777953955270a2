// symmctl topology.
#pragma once

#include <symm/topology.h>

#include <string>

#include "platform/status.h"

namespace symm::ctl {

absl::Status ShowTopology(bool json);

// How its tables show a GPU's NVLinks, and the link between two GPUs.
std::string NvLinksCell(const symm_gpu_info_t& gpu);
std::string LinkCell(const symm_link_info_t& link);
inline constexpr const char* kLinkLegend =
    "NVn: n NVLinks. PCIe, peer: access over PCIe, or an unknown link. none: no access.";

}  // namespace symm::ctl

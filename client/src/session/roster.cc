#include "client/src/session/roster.h"

#include <algorithm>
#include <map>

#include "client/src/device/topology.h"
#include "platform/text.h"

namespace symm::client {

kernels::GroupShape AgreeOnShape(const v1::JoinReply& joined, bool on_host) {
  std::map<std::string, uint32_t> sharers;
  for (const v1::Device& device : joined.devices()) ++sharers[device.uuid()];
  kernels::Topology topology = std::cmp_less(sharers.size(), joined.devices_size())
                                   ? kernels::Topology::kSharedGpu
                                   : kernels::Topology::kGpuPerRank;
  if (on_host) topology = kernels::Topology::kHost;

  kernels::GroupShape shape{topology, joined.devices_size(), kernels::kMaxBlocks,
                            kernels::kMaxBlocks};
  for (const v1::Device& device : joined.devices()) {
    const kernels::GroupShape allowed = kernels::ShapeFor(
        topology, shape.size, device.processors(), sharers[device.uuid()], device.max_blocks());
    shape.max_blocks = std::min(shape.max_blocks, allowed.max_blocks);
    shape.preferred_blocks = std::min(shape.preferred_blocks, allowed.preferred_blocks);
  }
  return shape;
}

absl::Status CheckReach(const v1::JoinReply& joined, const Device& device) {
  for (int rank = 0; rank < joined.devices_size(); ++rank) {
    const std::string& uuid = joined.devices(rank).uuid();
    if (CanReach(device, uuid)) continue;
    return Error(absl::StatusCode::kUnimplemented,
                 "its GPU, %s, cannot access the memory of rank %d's, %s; a group needs peer "
                 "access between all its GPUs, and `symmctl topology` shows which have it",
                 device.uuid, rank, Printable(uuid));
  }
  return absl::OkStatus();
}

std::string WhyNoMulticast(const kernels::GroupShape& shape, const Device& device) {
  if (device.is_host()) return "the ranks run on the host";
  if (shape.size == 1) return "there is only one rank";
  if (shape.topology == kernels::Topology::kSharedGpu) return "some ranks share a GPU";
  return std::string(device.memory->CheckMulticast().message());
}

}  // namespace symm::client

// What the GPUs are, and how they are joined. Nothing here creates a context.
#pragma once

#include <optional>
#include <string>

#include "client/src/device/device.h"

namespace symm::client {

struct NvLinks {
  int count = 0;
  int through_switch = 0;  // Of those.
};

struct GpuFacts {
  std::string uuid;
  std::string name;
  bool multicast = false;
  std::optional<NvLinks> nvlinks = {};  // Empty if NVML cannot tell.
};

struct LinkFacts {
  bool peer_access = false;
  bool native_atomics = false;
  std::optional<NvLinks> nvlinks = {};
};

// These take CUDA ordinals. A GPU's NVLinks are read once for the process.
absl::StatusOr<GpuFacts> DescribeGpu(int ordinal);
absl::StatusOr<LinkFacts> DescribeLink(int from, int to);
absl::Status ProbeFabricOn(int ordinal);
// The error says what keeps the device from sharing memory with other nodes.
absl::StatusOr<std::string> CliqueOf(const Device& device);

// Whether `from` can access the memory of the GPU with that UUID. The driver answers for a GPU that
// this process can see, and only otherwise is NVML loaded. If neither knows, it says yes, and
// mapping will show.
bool CanReach(const Device& from, const std::string& uuid);

}  // namespace symm::client

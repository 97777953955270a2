#include "client/nccl/unique_id.h"

#include <absl/strings/numbers.h>

#include <array>
#include <bit>
#include <fstream>

#include "client/nccl/errors.h"
#include "platform/environment.h"
#include "platform/random.h"

namespace symm::nccl {
namespace {

constexpr uint64_t kMagic = 0x3164'692d'6d6d'7973;  // "symm-id1"
constexpr const char* kOneNode =
    "symm's libnccl serves one node: use NCCL for a job that spans several";

struct Contents {
  uint64_t magic;
  uint64_t node;
  std::array<char, sizeof(NcclId) - 16> name;
};

// Containers have host names of their own, but share the kernel's boot ID.
uint64_t ThisNode() {
  std::string identity = env::Get(env::kNcclHostId).value_or("");
  if (identity.empty()) std::ifstream("/proc/sys/kernel/random/boot_id") >> identity;
  return std::hash<std::string>()(identity);
}

// Slurm's counts go on, as in "8(x2)".
int CountIn(const char* variable) {
  const std::string text = env::Get(variable).value_or("");
  int count = 0;
  return absl::SimpleAtoi(text.substr(0, text.find('(')), &count) ? count : 0;
}

}  // namespace

std::string NewGroupName() { return absl::StrFormat("nccl-%016x", RandomKey()); }

NcclId IdFor(const std::string& name) {
  Contents contents{kMagic, ThisNode(), {}};
  name.copy(contents.name.data(), contents.name.size() - 1);
  return std::bit_cast<NcclId>(contents);
}

std::string NameIn(const NcclId& id) {
  const auto contents = std::bit_cast<Contents>(id);
  Require(
      contents.magic == kMagic && contents.name.back() == '\0',
      "the ID is not from symm's ncclGetUniqueId: pass on all 128 bytes, and have every process "
      "load the same libnccl");
  if (contents.node != ThisNode())
    Throw(kNcclInvalidUsage, "the ID was made on another node; %s", kOneNode);
  return contents.name.data();
}

void CheckFitsOneNode(int size) {
  if (size > SYMM_MAX_RANKS)
    Throw(kNcclInvalidUsage, "%d ranks are more than %d; %s", size, SYMM_MAX_RANKS, kOneNode);
  for (const auto& [in_job, on_node] : env::kLauncherCounts) {
    const int all = CountIn(in_job);
    const int here = CountIn(on_node);
    if (here <= 0) continue;
    // A process may drive several GPUs.
    if (all > here && size > here && (size == all || size > symm_gpu_count())) {
      Throw(kNcclInvalidUsage, "%d ranks span nodes, since %s is %d and %s is %d; %s", size, in_job,
            all, on_node, here, kOneNode);
    }
    return;
  }
}

}  // namespace symm::nccl

#include "client/nccl/communicator/unique_id.h"

#include <absl/strings/numbers.h>

#include <array>
#include <bit>
#include <fstream>

#include "client/nccl/communicator/errors.h"
#include "platform/environment.h"
#include "platform/random.h"
#include "platform/text.h"

namespace symm::nccl {
namespace {

constexpr uint64_t kMagic = 0x3164'692d'6d6d'7973;  // "symm-id1"
constexpr std::string_view kAddressPrefix = "nccl-at-";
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

// The processes of a job, and the variables that gave them.
struct JobSize {
  int all = 0;
  int here = 0;
  std::string source = {};
};

JobSize ReadJobSize() {
  for (const auto& [in_job, on_node] : env::kLauncherCounts) {
    const int all = CountIn(in_job);
    if (const int here = CountIn(on_node); here > 0)
      return {all, here, absl::StrFormat("%s is %d and %s is %d", in_job, all, on_node, here)};
  }
  return {};
}

}  // namespace

std::string NewGroupName() { return absl::StrFormat("nccl-%016x", RandomKey()); }

std::string NameForUniqueId() {
  const std::optional<std::string> address = env::Get(env::kNcclCommId);
  if (!address.has_value()) return NewGroupName();
  const size_t colon = address->rfind(':');
  int port = 0;
  Require(colon != std::string::npos && colon > 0 &&
              absl::SimpleAtoi(address->substr(colon + 1), &port),
          "%s is %s: use HOST:PORT", env::kNcclCommId, Quote(*address));
  return absl::StrFormat("%s%016x", std::string(kAddressPrefix),
                         std::hash<std::string>()(*address));
}

bool IsAddress(const std::string& name) { return name.starts_with(kAddressPrefix); }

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

bool MaySpanNodes(int size) {
  const JobSize job = ReadJobSize();
  return job.all > job.here && size > job.here;
}

void CheckFitsOneNode(int size) {
  if (size > SYMM_MAX_RANKS)
    Throw(kNcclInvalidUsage, "%d ranks are more than %d; %s", size, SYMM_MAX_RANKS, kOneNode);
  // A node's only process may start any number of ranks itself, and any may drive every GPU.
  const JobSize job = ReadJobSize();
  if (MaySpanNodes(size) && job.here > 1 && size > symm_gpu_count())
    Throw(kNcclInvalidUsage, "%d ranks span nodes, since %s; %s", size, job.source, kOneNode);
}

}  // namespace symm::nccl

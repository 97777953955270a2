#include "client/nccl/communicator/unique_id.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <array>
#include <bit>
#include <fstream>

#include "client/nccl/bootstrap/process_server.h"
#include "client/nccl/communicator/errors.h"
#include "platform/environment.h"
#include "platform/random.h"
#include "platform/text.h"

namespace symm::nccl {
namespace {

constexpr uint64_t kMagic = 0x3164'692d'6d6d'7973;  // "symm-id1"
constexpr std::string_view kAddressPrefix = "nccl-at-";

struct Contents {
  uint64_t magic;
  uint64_t node;
  std::array<char, sizeof(NcclId) - 16 - sizeof(Endpoint)> name;
  Endpoint server;
};

// Slurm's counts go on, as in "8(x2)".
int CountIn(const char* variable) {
  const std::string text = env::Get(variable).value_or("");
  int count = 0;
  return absl::SimpleAtoi(text.substr(0, text.find('(')), &count) ? count : 0;
}

}  // namespace

// Containers have host names of their own, but share the kernel's boot ID.
uint64_t ThisNode() {
  std::string identity = env::Get(env::kNcclHostId).value_or("");
  if (identity.empty()) std::ifstream("/proc/sys/kernel/random/boot_id") >> identity;
  return std::hash<std::string>()(identity);
}

Meeting HostMeeting(const std::string& name) {
  Meeting meeting{name, {}};
  try {
    meeting.server = HoldProcessServer(name);
  } catch (const Failure& failure) {
    Inform(absl::StrFormat("ranks can meet only on one daemon: %s", failure.what()));
  }
  return meeting;
}

Meeting NewMeeting() { return HostMeeting(absl::StrFormat("nccl-%016x", RandomKey())); }

Meeting MeetingForUniqueId() {
  const std::optional<std::string> address = env::Get(env::kNcclCommId);
  if (!address.has_value()) return NewMeeting();
  const size_t colon = address->rfind(':');
  int port = 0;
  Require(colon != std::string::npos && colon > 0 &&
              absl::SimpleAtoi(address->substr(colon + 1), &port) && port > 0 && port <= UINT16_MAX,
          "%s is %s: use HOST:PORT", env::kNcclCommId, Quote(*address));
  Endpoint server = Endpoint::Resolve(address->substr(0, colon), port);
  server.secret = std::hash<std::string>()(*address);
  return {absl::StrFormat("%s%016x", std::string(kAddressPrefix), server.secret), server};
}

bool IsAddress(const std::string& name) { return name.starts_with(kAddressPrefix); }

NcclId IdFor(const Meeting& meeting) {
  Contents contents{kMagic, ThisNode(), {}, meeting.server};
  meeting.name.copy(contents.name.data(), contents.name.size() - 1);
  return std::bit_cast<NcclId>(contents);
}

Meeting MeetingIn(const NcclId& id) {
  const auto contents = std::bit_cast<Contents>(id);
  Require(
      contents.magic == kMagic && contents.name.back() == '\0',
      "the ID is not from symm's ncclGetUniqueId: pass on all 128 bytes, and have every process "
      "load the same libnccl");
  const std::string name = contents.name.data();
  return {name, contents.server, contents.node == ThisNode(),
          IsAddress(name) && !contents.server.empty()};
}

std::string PurposeOfShrink(const std::set<int>& excluded) {
  return "without-" + absl::StrJoin(excluded, ",");
}

// A node's only process may start any number of ranks itself, and any may drive every GPU.
bool MustSpanNodes(int size) {
  for (const auto& [in_job, on_node] : env::kLauncherCounts) {
    if (const int here = CountIn(on_node); here > 0)
      return here > 1 && CountIn(in_job) > here && size > here && size > symm_gpu_count();
  }
  return false;
}

}  // namespace symm::nccl

#include "platform/launch.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <filesystem>
#include <optional>
#include <vector>

#include "platform/environment.h"
#include "platform/process.h"
#include "platform/random.h"
#include "platform/text.h"

namespace symm {
namespace {

std::string Variable(const char* name) { return env::Get(name).value_or(""); }

int CountIn(const std::string& text) {
  int count = 0;
  return absl::SimpleAtoi(text, &count) ? count : 1;
}

// FNV-1a, which every process and release computes alike.
std::string Fingerprint(const std::string& text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char each : text) hash = (hash ^ static_cast<unsigned char>(each)) * 0x100000001b3;
  return absl::StrFormat("%016x", hash);
}

// The run's ID is "none" unless it is given or drawn, so the address of its store counts too. Each
// agent counts restarts for itself and has a log folder of its own, so those can be used only where
// there is one agent. Several stop all their workers before any starts new ones.
std::optional<LaunchIdentity> FromTorchrun() {
  const std::optional<std::string> run = env::Get(env::kTorchRunId);
  if (!run.has_value()) return std::nullopt;
  std::string facts = absl::StrFormat("%s %s %s", *run, Variable(env::kTorchStoreHost),
                                      Variable(env::kTorchStorePort));
  if (CountIn(Variable(env::kTorchAgents)) == 1) {
    const std::filesystem::path errors = Variable(env::kTorchErrorFile);  // FOLDER/RANK/error.json
    absl::StrAppendFormat(&facts, " %s %s", Variable(env::kTorchRestarts),
                          errors.parent_path().parent_path().string());
  }
  return LaunchIdentity{"torchrun-" + Fingerprint(facts), CountIn(Variable(env::kTorchProcesses))};
}

std::optional<LaunchIdentity> FromOpenMpi() {
  const std::optional<std::string> size = env::Get(env::kOpenMpiProcesses);
  if (!size.has_value()) return std::nullopt;
  return LaunchIdentity{"mpi-" + Fingerprint(Variable(env::kPmixNamespace)), CountIn(*size)};
}

// The launcher of MPICH and of what derives from it names no job, but has one proxy on each node.
std::optional<LaunchIdentity> FromHydra() {
  const std::optional<std::string> size = env::Get(env::kHydraProcesses);
  if (!size.has_value()) return std::nullopt;
  const pid_t proxy = FindAncestor("hydra_pmi_proxy");
  if (proxy == 0) return std::nullopt;
  return LaunchIdentity{absl::StrFormat("mpi-proxy-%d", proxy), CountIn(*size)};
}

// A batch script is in no step, and what it starts itself is started by hand.
std::optional<LaunchIdentity> FromSlurm() {
  const std::optional<std::string> step = env::Get(env::kSlurmStep);
  if (!step.has_value()) return std::nullopt;
  const std::string name = absl::StrFormat("slurm-%s.%s.%s", Variable(env::kSlurmJob), *step,
                                           env::Get(env::kSlurmRestarts).value_or("0"));
  return LaunchIdentity{Printable(name, 64), CountIn(Variable(env::kSlurmProcesses))};
}

// One that may be started by another comes first.
LaunchIdentity FromOtherLaunchers() {
  for (const auto read : {FromTorchrun, FromOpenMpi, FromHydra, FromSlurm}) {
    if (std::optional<LaunchIdentity> launch = read()) return *std::move(launch);
  }
  return {};
}

}  // namespace

// `symmctl run` records the launch that it was itself part of. If this process finds another, that
// launcher came later.
LaunchIdentity IdentifyLaunch() {
  LaunchIdentity other = FromOtherLaunchers();
  const std::vector<std::string> parts =
      absl::StrSplit(Variable(env::kLaunch), absl::MaxSplits(',', 2));
  if (parts.size() != 3 || (!other.name.empty() && parts[2] != other.name)) return other;
  return {Printable(parts[0], 64), CountIn(parts[1])};
}

std::string NewLaunch(int processes) {
  return absl::StrFormat("symmctl-%016x,%d,%s", RandomKey(), processes, FromOtherLaunchers().name);
}

}  // namespace symm

// The checks, in the order in which they run.
#pragma once

#include <span>
#include <stdexcept>

#include "platform/status.h"
#include "tools/symmctl/doctor/examiner.h"
#include "tools/symmctl/doctor/finding.h"

namespace symm::ctl::doctor {

// Which processes run a check.
enum class Scope : uint8_t {
  kNode,    // One, which joins no group.
  kHost,    // Two ranks on the host.
  kDevice,  // A rank on each GPU; two if there is one GPU; two on the host if there is none.
  kGpu,     // The same, but skipped without a GPU.
};

inline constexpr const char* kDaemonCheck = "daemon";

struct Check {
  const char* name;
  Scope scope;
  // Throws if it fails.
  Finding (*run)(Examiner&);
  const char* fix;                   // For a failure that brings no advice of its own.
  const char* needs = kDaemonCheck;  // It is skipped if that check has failed or could not run.
};

std::span<const Check> AllChecks();

template <typename Value>
Value OrThrow(absl::StatusOr<Value> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

inline void OrThrow(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

// node_checks.cc.
Finding CheckDaemon(Examiner& examiner);
Finding CheckDriver(Examiner& examiner);
Finding CheckTopology(Examiner& examiner);

// path_checks.cc.
Finding CheckHost(Examiner& examiner);
Finding CheckDescriptors(Examiner& examiner);
Finding CheckLegacyIpc(Examiner& examiner);
Finding CheckFabric(Examiner& examiner);
Finding CheckPush(Examiner& examiner);
Finding CheckWindow(Examiner& examiner);
Finding CheckStaged(Examiner& examiner);
Finding CheckCopyEngines(Examiner& examiner);
Finding CheckTransfers(Examiner& examiner);
Finding CheckSignals(Examiner& examiner);
Finding CheckMulticast(Examiner& examiner);
Finding CheckMultimemOneShot(Examiner& examiner);
Finding CheckMultimemTwoShot(Examiner& examiner);

// As one rank: runs checks `first` to `end`, printing a line for each, until one fails.
void RunChecks(size_t first, size_t end, Examiner& examiner);

}  // namespace symm::ctl::doctor

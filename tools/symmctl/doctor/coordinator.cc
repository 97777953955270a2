#include "tools/symmctl/doctor/coordinator.h"

#include <iostream>
#include <set>

#include "output.pb.h"
#include "tools/symmctl/doctor/checks.h"
#include "tools/symmctl/doctor/job.h"
#include "tools/symmctl/json.h"

namespace symm::ctl::doctor {
namespace {

class Coordinator {
 public:
  Coordinator(absl::Duration timeout, const FindingHandler& handle)
      : timeout_(timeout), handle_(handle) {}

  // Starting ranks is slow, so checks share them. A failure may have left them in any state, and
  // the next check gets new ones.
  absl::Status Run() {
    while (next_ < checks_.size()) {
      const Check& check = checks_[next_];
      if (broken_.contains(check.needs)) {
        broken_.insert(check.name);
        Record({Result::kSkipped, std::string("no ") + check.needs});
      } else if (check.scope == Scope::kGpu && gpus_.empty()) {
        Record({Result::kSkipped, "no GPU"});
      } else {
        SYMM_RETURN_IF_ERROR(RunBatch());
      }
    }
    return absl::OkStatus();
  }

 private:
  std::vector<int> DevicesFor(Scope scope) const {
    if (scope == Scope::kNode) return {kHost};
    if (scope == Scope::kHost || (scope == Scope::kDevice && gpus_.empty())) return {kHost, kHost};
    return gpus_.size() == 1 ? std::vector{gpus_[0], gpus_[0]} : gpus_;
  }

  absl::Status RunBatch() {
    const std::vector<int> devices = DevicesFor(checks_[next_].scope);
    size_t end = next_;
    while (end < checks_.size() && DevicesFor(checks_[end].scope) == devices) ++end;
    SYMM_ASSIGN_OR_RETURN(Job job, Job::Start(next_, end, devices, timeout_));
    while (next_ < end) {
      const Finding finding = job.Next();
      Record(finding);
      if (finding.result == Result::kFailed) return absl::OkStatus();
    }
    job.Finish();
    return absl::OkStatus();
  }

  void Record(Finding finding) {
    const Check& check = checks_[next_++];
    if (finding.gpus.has_value()) gpus_ = *finding.gpus;
    if (finding.result == Result::kFailed) {
      if (finding.fix.empty()) finding.fix = check.fix;
      broken_.insert(check.name);
    }
    handle_(check.name, finding);
  }

  const std::span<const Check> checks_ = AllChecks();
  const absl::Duration timeout_;
  const FindingHandler& handle_;
  size_t next_ = 0;
  std::set<std::string> broken_;  // The checks that failed, and those that need them.
  std::vector<int> gpus_;
};

}  // namespace

absl::Status RunEachCheck(absl::Duration timeout, const FindingHandler& handle) {
  return Coordinator(timeout, handle).Run();
}

absl::StatusOr<bool> RunAllChecks(absl::Duration timeout, bool json) {
  output::Doctor all;
  int failures = 0;
  bool has_gpus = false;
  const auto show = [&](const char* check, const Finding& finding) {
    if (finding.result == Result::kFailed) ++failures;
    if (finding.gpus.has_value()) has_gpus = !finding.gpus->empty();
    output::Doctor::Check& shown = *all.add_checks();
    shown.set_name(check);
    shown.set_result(NameOf(finding.result));
    shown.set_detail(finding.detail);
    shown.set_fix(finding.fix);
    if (json) return;
    std::cout << absl::StrFormat("%-7s  %-17s  %s\n", NameOf(finding.result), check,
                                 finding.detail);
    if (!finding.fix.empty())
      std::cout << absl::StrFormat("%-7s  %17s  %s\n", "", "fix:", finding.fix);
    std::cout.flush();
  };
  SYMM_RETURN_IF_ERROR(RunEachCheck(timeout, show));

  if (json) {
    all.set_healthy(failures == 0);
    std::cout << ToJson(all) << '\n';
  } else if (failures > 0) {
    std::cout << absl::StrFormat("\n%d of %d checks failed. Start with the first.\n", failures,
                                 all.checks_size());
  } else {
    std::cout << (has_gpus ? "\nNo check failed.\n"
                           : "\nNo check failed, but only the host back end was checked.\n");
  }
  return failures == 0;
}

}  // namespace symm::ctl::doctor

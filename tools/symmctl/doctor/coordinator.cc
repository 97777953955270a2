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
  Coordinator(absl::Duration timeout, bool json) : timeout_(timeout), json_(json) {}

  // Starting ranks is slow, so checks share them. A failure may have left them in any state, and
  // the next check gets new ones.
  absl::StatusOr<bool> Run() {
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
    PrintSummary();
    return failures_ == 0;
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
      ++failures_;
      if (finding.fix.empty()) finding.fix = check.fix;
      broken_.insert(check.name);
    }
    output::Doctor::Check& shown = *report_.add_checks();
    shown.set_name(check.name);
    shown.set_result(NameOf(finding.result));
    shown.set_detail(finding.detail);
    shown.set_fix(finding.fix);
    if (json_) return;
    std::cout << absl::StrFormat("%-7s  %-17s  %s\n", NameOf(finding.result), check.name,
                                 finding.detail);
    if (!finding.fix.empty())
      std::cout << absl::StrFormat("%-7s  %17s  %s\n", "", "fix:", finding.fix);
    std::cout.flush();
  }

  void PrintSummary() {
    if (json_) {
      report_.set_healthy(failures_ == 0);
      std::cout << ToJson(report_) << '\n';
    } else if (failures_ > 0) {
      std::cout << absl::StrFormat("\n%d of %d checks failed. Start with the first.\n", failures_,
                                   checks_.size());
    } else {
      std::cout << (gpus_.empty() ? "\nNo check failed, but only the host back end was checked.\n"
                                  : "\nNo check failed.\n");
    }
  }

  const std::span<const Check> checks_ = AllChecks();
  const absl::Duration timeout_;
  const bool json_;
  size_t next_ = 0;
  std::set<std::string> broken_;  // The checks that failed, and those that need them.
  std::vector<int> gpus_;
  int failures_ = 0;
  output::Doctor report_;
};

}  // namespace

absl::StatusOr<bool> RunAllChecks(absl::Duration timeout, bool json) {
  return Coordinator(timeout, json).Run();
}

}  // namespace symm::ctl::doctor

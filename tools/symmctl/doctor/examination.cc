#include "tools/symmctl/doctor/examination.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "tools/symmctl/doctor/checks.h"
#include "tools/symmctl/doctor/job.h"

namespace symm::ctl::doctor {
namespace {

class Examination {
 public:
  Examination(absl::Duration patience, bool json) : patience_(patience), json_(json) {}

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
        SYMM_RETURN_IF_ERROR(RunStretch());
      }
    }
    Conclude();
    return failures_ == 0;
  }

 private:
  std::vector<int> DevicesFor(Scope scope) const {
    if (scope == Scope::kNode) return {kHost};
    if (scope == Scope::kHost || (scope == Scope::kDevice && gpus_.empty())) return {kHost, kHost};
    return gpus_.size() == 1 ? std::vector{gpus_[0], gpus_[0]} : gpus_;
  }

  absl::Status RunStretch() {
    const std::vector<int> devices = DevicesFor(checks_[next_].scope);
    size_t end = next_;
    while (end < checks_.size() && DevicesFor(checks_[end].scope) == devices) ++end;
    SYMM_ASSIGN_OR_RETURN(Job job, Job::Start(next_, end, devices, patience_));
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
    findings_.push_back({{"name", check.name},
                         {"result", NameOf(finding.result)},
                         {"detail", finding.detail},
                         {"fix", finding.fix}});
    if (json_) return;
    std::cout << absl::StrFormat("%-7s  %-17s  %s\n", NameOf(finding.result), check.name,
                                 finding.detail);
    if (!finding.fix.empty())
      std::cout << absl::StrFormat("%-7s  %17s  %s\n", "", "fix:", finding.fix);
    std::cout.flush();
  }

  void Conclude() const {
    if (json_) {
      std::cout << nlohmann::ordered_json{{"healthy", failures_ == 0}, {"checks", findings_}}.dump(
                       2)
                << '\n';
    } else if (failures_ > 0) {
      std::cout << absl::StrFormat("\n%d of %d checks failed. Start with the first.\n", failures_,
                                   checks_.size());
    } else {
      std::cout << (gpus_.empty() ? "\nNo check failed, but only the host back end was checked.\n"
                                  : "\nNo check failed.\n");
    }
  }

  const std::span<const Check> checks_ = AllChecks();
  const absl::Duration patience_;
  const bool json_;
  size_t next_ = 0;
  std::set<std::string> broken_;  // The checks that failed, and those that need them.
  std::vector<int> gpus_;
  int failures_ = 0;
  nlohmann::ordered_json findings_ = nlohmann::ordered_json::array();
};

}  // namespace

absl::StatusOr<bool> Examine(absl::Duration patience, bool json) {
  return Examination(patience, json).Run();
}

}  // namespace symm::ctl::doctor

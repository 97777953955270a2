#include "tools/symmctl/report/advice.h"

#include <absl/strings/str_cat.h>

#include "platform/text.h"
#include "tools/symmctl/report/html.h"

namespace symm::ctl::report {
namespace {

// A gain must be both of these. Launching a call varies by about the second.
constexpr double kLeastTuningRatio = 1.15;
constexpr double kLeastTuningMicroseconds = 1;

constexpr const char* kFixSymmBenchmark =
    "Fix any failed check first. See that nothing else is using the GPUs, and that `dmesg` shows "
    "no Xid error. With little free memory, lower `--maxbytes`; on a slow node, raise `--timeout`.";
constexpr const char* kFixNcclBenchmark =
    "Run `NCCL_DEBUG=INFO symmctl report` to see NCCL's log, or name another with `--nccl PATH`.";

void AdviseOnBenchmarks(const Results& results, std::vector<Advice>& all) {
  for (const Benchmark& benchmark : results.benchmarks) {
    const doctor::Finding& outcome = benchmark.outcome;
    const bool is_symm = benchmark.contender.library == Library::kSymm;
    Advice advice{outcome.result, benchmark.contender.name() + ": " + outcome.detail, outcome.fix};
    if (outcome.result == doctor::Result::kFailed) {
      advice.fix = is_symm ? kFixSymmBenchmark : kFixNcclBenchmark;
    } else if (outcome.result == doctor::Result::kSkipped && !benchmark.contender.on_windows) {
      advice = {doctor::Result::kWarning, "There is no comparison with NCCL: " + outcome.detail,
                outcome.fix};
    } else {
      continue;
    }
    if (!advice.fix.empty()) all.push_back(advice);
  }
}

void AdviseOnTuning(const Results& results, std::vector<Advice>& all) {
  int points = 0;
  int gains = 0;
  uint64_t largest = BenchOptions::kDefaultMaxBytes;
  double most = 0;
  std::string where;
  for (const Benchmark& benchmark : results.benchmarks) {
    if (benchmark.contender.library != Library::kSymm) continue;
    for (size_t i = 0; i < kOperations.size(); ++i) {
      for (const auto& [bytes, point] : benchmark.curves.at(i)) {
        ++points;
        if (!TuningHelps(point)) continue;
        ++gains;
        largest = std::max(largest, bytes);
        if (point.time_us / point.tuned_us <= most) continue;
        most = point.time_us / point.tuned_us;
        where = absl::StrFormat("%s of %s on %s, from %s to %s us", NameOf(kOperations.at(i)),
                                HumanBytes(bytes), benchmark.contender.memory(),
                                Rounded(point.time_us), Rounded(point.tuned_us));
      }
    }
  }
  if (gains == 0) return;
  all.push_back(
      {doctor::Result::kOk,
       absl::StrFormat("Tuning would speed up %d of symm's %d measurements. It gains most for %s",
                       gains, points, where),
       absl::StrFormat(
           "On the idle node, run `sudo symmctl tune --ranks %d%s%s`. Without root, add "
           "`--output FILE`, and name that file in `SYMM_TUNING_FILE`.",
           results.ranks, results.ranks_share_gpus() ? " --mps" : "",
           largest > BenchOptions::kDefaultMaxBytes ? absl::StrCat(" -e ", largest >> 20, "M")
                                                    : "")});
}

}  // namespace

std::string Verdict(const Results& results) {
  if (results.failed_checks() > 0)
    return absl::StrCat(results.failed_checks(), " of ", results.checks.size(), " checks failed.");
  if (results.Failed(Library::kSymm)) return "No check failed, but a benchmark of symm did.";
  if (results.gpus_used.empty()) return "No check failed, but only the host back end was checked.";
  return "symm works on this node: no check failed, and its results were right.";
}

std::vector<Advice> AdviceFor(const Results& results) {
  std::vector<Advice> all;
  for (const auto& [name, finding] : results.checks) {
    if (finding.result >= doctor::Result::kWarning)
      all.push_back({finding.result, "Check " + name + ": " + finding.detail, finding.fix});
  }
  AdviseOnBenchmarks(results, all);
  if (results.time_sliced()) {
    all.push_back({doctor::Result::kWarning,
                   "Ranks took turns on a shared GPU, so the times show only its time slices",
                   "Run `symmctl report --mps`."});
  } else {
    AdviseOnTuning(results, all);
  }
  std::ranges::stable_sort(all, std::greater(), &Advice::severity);
  return all;
}

bool TuningHelps(const Point& point) {
  return point.tuned_us > 0 && point.time_us >= point.tuned_us * kLeastTuningRatio &&
         point.time_us >= point.tuned_us + kLeastTuningMicroseconds;
}

}  // namespace symm::ctl::report

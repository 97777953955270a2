#include "tools/symmctl/bench/tune.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cmath>
#include <filesystem>
#include <iostream>

#include "client/src/session/group/tuning_file.h"
#include "platform/environment.h"
#include "platform/text.h"
#include "platform/unique_fd.h"
#include "tools/symmctl/bench/runner.h"

namespace symm::ctl {
namespace {

using client::TuningFile;
using kernels::Rule;

// A change of choice must gain this much, so that noise does not fragment the table.
constexpr double kWorthwhile = 0.96;
// Above this, checking would take far longer than timing.
constexpr uint64_t kMostBytesChecked = 1 << 20;
// What holds for a message this small holds for all below it.
constexpr uint64_t kAllSmallBytes = 1 << 10;

absl::StatusOr<TuningFile> ReadOrEmpty(const std::string& path) {
  absl::StatusOr<TuningFile> file = TuningFile::Read(path);
  return absl::IsNotFound(file.status()) ? TuningFile() : file;
}

// Through a link, and by renaming, so that a job that is starting reads one whole table.
absl::Status Save(const std::string& path, const std::string& text, bool only_try) {
  std::error_code ignored;
  const std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  struct stat old{};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return Invalid("%s is not a regular file", Quote(path));
  std::filesystem::create_directories(target.parent_path(), ignored);
  std::string temporary = target.string() + ".XXXXXX";
  const UniqueFd fd(mkostemp(temporary.data(), O_CLOEXEC));
  if (!fd.valid()) return SystemError(errno, "write " + Quote(path));
  const bool written = std::cmp_equal(write(fd.get(), text.data(), text.size()), text.size()) &&
                       fchmod(fd.get(), exists ? old.st_mode & 0777 : 0644) == 0 &&
                       fsync(fd.get()) == 0 &&
                       (only_try || rename(temporary.c_str(), target.c_str()) == 0);
  absl::Status status = written ? absl::OkStatus() : SystemError(errno, "write " + Quote(path));
  if (!written || only_try) unlink(temporary.c_str());
  return status;
}

// Finds the rules for one operation on one kind of memory, from small sizes to large.
class Sweep {
 public:
  Sweep(Runner& runner, const Workload& work) : runner_(runner), work_(work) {
    const bool switched = work.on_windows && runner.has_multicast() &&
                          (!work.reduces() || work.type <= abi::DataType::kBfloat16);
    for (const auto& [name, algorithm] : AlgorithmNames()) {
      const bool usable = !kernels::IsMultimem(algorithm) || switched;
      if (algorithm != abi::Algorithm::kAuto && algorithm != abi::Algorithm::kCopyEngine &&
          usable && kernels::Offers(work.operation, algorithm)) {
        candidates_.push_back(algorithm);
      }
    }
  }

  // Gives a line about what it found.
  absl::StatusOr<std::string> Step(uint64_t bytes, uint64_t up_to) {
    work_.most_bytes = bytes;
    best_us_ = HUGE_VAL;
    const bool first = rules_.empty();
    if (!first) SYMM_RETURN_IF_ERROR(Try(rules_.back().algorithm, rules_.back().blocks).status());
    std::string shown;
    std::map<abi::Algorithm, double> times;
    for (const abi::Algorithm algorithm : candidates_) {
      SYMM_ASSIGN_OR_RETURN(times[algorithm], Try(algorithm, 0));
      absl::StrAppendFormat(&shown, "%s %.1f, ", NameOf(algorithm), times[algorithm]);
    }
    const uint32_t most = runner_.group().info().max_blocks;
    for (uint32_t blocks = most; blocks != 0 && blocks >= most / 4; blocks /= 2) {
      SYMM_RETURN_IF_ERROR(Try(best_.algorithm, blocks).status());
    }
    // The push algorithms only fall further behind as messages grow.
    std::erase_if(candidates_, [&](abi::Algorithm each) {
      return (each == abi::Algorithm::kPush || each == abi::Algorithm::kPushTwoShot) &&
             bytes >= 1 << 20 && times[each] > 2 * best_us_;
    });

    if (first || best_.algorithm != rules_.back().algorithm || best_.blocks != rules_.back().blocks)
      rules_.push_back(best_);
    rules_.back().up_to = up_to;
    return absl::StrFormat("%schose %s%s: %.1f us", shown, NameOf(best_.algorithm),
                           best_.blocks == 0 ? "" : absl::StrFormat(" on %d blocks", best_.blocks),
                           best_us_);
  }

  const std::vector<Rule>& rules() const { return rules_; }

 private:
  absl::StatusOr<double> Try(abi::Algorithm algorithm, uint32_t blocks) {
    work_.algorithm = algorithm;
    work_.blocks = blocks;
    SYMM_ASSIGN_OR_RETURN(
        const Measurement measured,
        runner_.Measure(work_, blocks == 0 && work_.most_bytes <= kMostBytesChecked));
    if (measured.wrong != 0) {
      return Error(absl::StatusCode::kInternal,
                   "%s by %s gave %d wrong elements at %s; run `symmctl doctor`",
                   NameOf(work_.operation), NameOf(algorithm), measured.wrong,
                   HumanBytes(work_.bytes()));
    }
    // Leaving the blocks open suits more sizes, so it need not win by a margin.
    const bool simpler = algorithm == best_.algorithm && blocks == 0;
    if (measured.time_us < best_us_ * (simpler ? 1 / kWorthwhile : kWorthwhile)) {
      best_ = {work_.operation, work_.on_windows, 0, algorithm, blocks};
      best_us_ = measured.time_us;
    }
    return measured.time_us;
  }

  Runner& runner_;
  Workload work_;
  std::vector<abi::Algorithm> candidates_;
  std::vector<Rule> rules_;
  Rule best_{};
  double best_us_ = 0;
};

}  // namespace

std::string TuneOptions::Path() const {
  return output.empty() ? env::Get(env::kTuningFile).value_or(TuningFile::kDefaultPath) : output;
}

absl::Status CheckTuningOutput(const std::string& path) {
  SYMM_RETURN_IF_ERROR(ReadOrEmpty(path).status());
  absl::Status writable = Save(path, "", /*only_try=*/true);
  if (writable.ok()) return writable;
  return Error(writable.code(),
               "%s; name another file with --output, and give jobs that path in %s",
               writable.message(), env::kTuningFile);
}

absl::Status RunTuneRank(const TuneOptions& options) {
  // The table that is being replaced may not exist yet, and has no say in named algorithms.
  const std::string path = options.Path();
  setenv(env::kTuningFile, "/dev/null", 1);
  BenchOptions bench = options.bench;
  SYMM_ASSIGN_OR_RETURN(const std::vector<uint64_t> sizes, bench.Sizes());
  SYMM_ASSIGN_OR_RETURN(const auto runner, Runner::Join(bench, sizes.back()));
  // Graphs keep the host's launch cost out of the times.
  bench.graph_launches = runner->topology() == kernels::Topology::kHost ? 0 : 2;
  const bool leads = runner->group().rank() == 0;

  std::vector<abi::Operation> operations;
  for (const auto& [name, operation] : OperationNames()) {
    const bool wanted =
        options.operations.empty() || std::ranges::count(options.operations, name) != 0;
    if (wanted && kernels::Offers(operation, abi::Algorithm::kPush))
      operations.push_back(operation);
  }
  if (leads)
    std::cerr << absl::StrFormat("Tuning %d ranks on %s; times in us\n", bench.ranks,
                                 runner->device_name());
  std::vector<std::vector<Rule>> sweeps;
  size_t done = 0;
  for (const abi::Operation operation : operations) {
    for (const bool on_windows : {true, false}) {
      Sweep sweep(*runner, {.operation = operation,
                            .type = DataTypeNames().at(bench.type),
                            .ranks = bench.ranks,
                            .on_windows = on_windows});
      for (const uint64_t bytes : sizes) {
        SYMM_ASSIGN_OR_RETURN(const std::string found, sweep.Step(bytes, bytes + (bytes / 2)));
        if (!leads) continue;
        std::cerr << absl::StrFormat(
            "[%3d%%] %s, %s, %s: %s\n", ++done * 100 / (operations.size() * 2 * sizes.size()),
            NameOf(operation), on_windows ? "window" : "pointer", HumanBytes(bytes), found);
      }
      sweeps.push_back(sweep.rules());
    }
  }
  if (!leads) return absl::OkStatus();

  SYMM_ASSIGN_OR_RETURN(TuningFile file, ReadOrEmpty(path));
  const uint64_t above = sizes.front() <= kAllSmallBytes ? 0 : sizes.front() / 4 * 3;
  for (const auto& rules : sweeps) file.Replace(runner->topology(), bench.ranks, above, rules);
  SYMM_RETURN_IF_ERROR(Save(path, file.Text(), /*only_try=*/false));
  std::cout << absl::StrFormat("Wrote the rules for %d ranks to %s\n", bench.ranks, Quote(path));
  if (path != TuningFile::kDefaultPath)
    std::cout << absl::StrFormat("Jobs use it when %s names it.\n", env::kTuningFile);
  return absl::OkStatus();
}

}  // namespace symm::ctl

#include "platform/text.h"
#include "tools/symmctl/cli/commands.h"
#include "tools/symmctl/report/benchmark_rank.h"
#include "tools/symmctl/report/command.h"

namespace symm::ctl {
namespace {

struct ReportFlags {
  report::Options options;
  std::string timeout = "60s";
  // For the processes that it starts.
  bool find_nccl = false;
  int contender = -1;
};

absl::StatusOr<int> RunReportCommand(ReportFlags flags) {
  report::Options& options = flags.options;
  SYMM_ASSIGN_OR_RETURN(options.timeout, ParseDuration("--timeout", flags.timeout));
  if (options.timeout < absl::Seconds(1) || options.timeout > absl::Hours(1))
    return Invalid("--timeout %s is out of range: use 1s to 1h", Quote(flags.timeout));
  SYMM_ASSIGN_OR_RETURN(const uint64_t max_bytes, ParseBytes(options.bench.max_bytes));
  if (max_bytes < 1 << 10)
    return Invalid("-e %s is out of range: use 1K or more", Quote(options.bench.max_bytes));
  if (flags.find_nccl) return ZeroOr(report::PrintNccl(options));
  if (flags.contender < 0) return report::RunReport(options);
  report::RunBenchmarkRank(options, report::kContenders.at(flags.contender));
  return 0;
}

}  // namespace

void AddReport(CLI::App& app, Action& action) {
  const auto flags = std::make_shared<ReportFlags>();
  report::Options& options = flags->options;
  CLI::App* command =
      app.add_subcommand("report", "Write an HTML page: checks, topology, and speed beside NCCL");
  command->add_option("--output", options.output, "The page")
      ->type_name("FILE")
      ->capture_default_str();
  command
      ->add_option_function<std::string>(
          "--nccl", [&options](const std::string& path) { options.nccl = path; },
          "NVIDIA's libnccl.so.2 (default: the loader's, or python3's)")
      ->type_name("PATH");
  command
      ->add_option("--ranks", options.bench.ranks, "Processes (default: a rank for each GPU, or 2)")
      ->check(CLI::Range(2, SYMM_MAX_RANKS));
  command->add_flag("--mps", options.bench.mps, kMpsHelp);
  command->add_option("-e,--maxbytes", options.bench.max_bytes, "The last size")
      ->capture_default_str();
  command->add_option("-n,--iters", options.bench.iterations, "Timed calls in a sample")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  command->add_option("--timeout", flags->timeout, "How long each check or benchmark may take")
      ->type_name("TIME")
      ->capture_default_str();
  command->add_flag("--find-nccl", flags->find_nccl)->group("");
  command->add_option("--as-contender", flags->contender)->group("");
  command->add_option("--device", options.bench.device)->group("");
  command->callback([&action, flags] { action = [flags] { return RunReportCommand(*flags); }; });
}

}  // namespace symm::ctl

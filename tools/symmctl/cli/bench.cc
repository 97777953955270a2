#include <random>
#include <symm/symm.hpp>

#include "kernels/planning/tuning.h"
#include "platform/process.h"
#include "tools/symmctl/bench/rank.h"
#include "tools/symmctl/bench/tune.h"
#include "tools/symmctl/cli/commands.h"
#include "tools/symmctl/launcher.h"

namespace symm::ctl {
namespace {

constexpr int kMostCalls = 1'000'000;

// Gives the flag with which the command starts itself as one rank.
const CLI::Option* AddSharedOptions(CLI::App& command, BenchOptions& options) {
  command.option_defaults()->always_capture_default();
  command.add_option("--device", options.device)->check(CLI::IsMember({"auto", "host", "cuda"}));
  command.add_option("-b,--minbytes", options.min_bytes, "The first size");
  command.add_option("-e,--maxbytes", options.max_bytes,
                     "The last size (default: 64M, or -b if that is more)");
  command.add_option("-f,--stepfactor", options.step_factor, "From one size to the next")
      ->check(CLI::Range(2, 1024));
  command.add_option("-d,--datatype", options.type)->check(CLI::IsMember(DataTypeNames()));
  command.add_option("-n,--iters", options.iterations, "Timed calls")
      ->check(CLI::Range(1, kMostCalls));
  command.add_option("-w,--warmup_iters", options.warmups, "Calls before those")
      ->check(CLI::Range(0, kMostCalls));
  command.add_flag("--mps", options.mps, kMpsHelp);
  return command.add_flag("--as-rank")->group("");
}

absl::StatusOr<int> StartRanks(const BenchOptions& options,
                               const std::vector<std::string>& arguments) {
  LaunchOptions launch{.ranks = options.ranks,
                       .group = absl::StrFormat("bench-%08x", std::random_device()()),
                       .mps = options.mps,
                       .command = {PathOfThisBinary()}};
  launch.command.insert(launch.command.end(), arguments.begin(), arguments.end());
  launch.command.emplace_back("--as-rank");
  return Launch(launch);
}

// What every rank would otherwise refuse, each with its own message.
absl::Status Check(const BenchOptions& options) {
  SYMM_RETURN_IF_ERROR(options.Sizes().status());
  if (options.root >= options.ranks)
    return Invalid("root %d is out of range: use 0 to %d", options.root, options.ranks - 1);
  if (ReductionNames().at(options.reduction) >= abi::Reduction::kAnd &&
      !IsInteger(DataTypeNames().at(options.type))) {
    return Invalid("-o %s takes integers: choose such a type with -d", options.reduction);
  }
  for (const std::string& algorithm : options.algorithms) {
    if (kernels::Offers(OperationNames().at(options.operation), AlgorithmNames().at(algorithm)))
      continue;
    return Invalid("%s has no %s algorithm", options.operation, algorithm);
  }
  return absl::OkStatus();
}

void AddBenchCommand(CLI::App& app, const std::vector<std::string>& arguments, Action& action) {
  const auto options = std::make_shared<BenchOptions>();
  CLI::App* bench = app.add_subcommand("bench", "Time a collective, checking its results");
  bench->add_option("OP", options->operation)->required()->check(CLI::IsMember(OperationNames()));
  const CLI::Option* as_rank = AddSharedOptions(*bench, *options);
  bench->add_option("--ranks", options->ranks, "Processes, spread over the GPUs")
      ->check(CLI::Range(1, SYMM_MAX_RANKS));
  bench->add_option("-o,--op", options->reduction)->check(CLI::IsMember(ReductionNames()));
  bench->add_option("-r,--root", options->root)->check(CLI::Range(0, SYMM_MAX_RANKS - 1));
  bench
      ->add_option("-G,--cudagraph", options->graph_launches,
                   "Capture the timed calls and replay them this many times")
      ->check(CLI::Range(0, kMostCalls));
  bench->add_option("--memory", options->memory, "Pass windows, or ordinary pointers")
      ->check(CLI::IsMember({"window", "pointer"}));
  bench->add_option("--algorithm", options->algorithms, "One, or a list to compare")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(AlgorithmNames()));
  bench->add_option("--blocks", options->blocks, "One, or a list to compare; 0 chooses")
      ->delimiter(',')
      ->allow_extra_args(false);
  bench->add_flag("--json", options->json, "Print JSON");

  bench->callback([&, as_rank, options] {
    action = [&, as_rank, options]() -> absl::StatusOr<int> {
      SYMM_RETURN_IF_ERROR(Check(*options));
      return as_rank->count() > 0 ? ZeroOr(RunBenchRank(*options))
                                  : StartRanks(*options, arguments);
    };
  });
}

void AddTuneCommand(CLI::App& app, const std::vector<std::string>& arguments, Action& action) {
  const auto options = std::make_shared<TuneOptions>();
  std::vector<std::string> tunable;
  for (const auto& [name, operation] : OperationNames()) {
    if (kernels::Offers(operation, abi::Algorithm::kPush)) tunable.push_back(name);
  }
  CLI::App* tune =
      app.add_subcommand("tune", "Measure the algorithms, and write this node's table");
  tune->add_option("OP", options->operations, "Default: all of them")
      ->check(CLI::IsMember(tunable));
  tune->add_option("--ranks", options->bench.ranks,
                   "The size of group to tune for (default: a rank for each GPU, or 2)")
      ->check(CLI::Range(1, SYMM_MAX_RANKS));
  tune->add_option("--output", options->output,
                   "Default: $SYMM_TUNING_FILE, then /etc/symm/tuning.conf");
  const CLI::Option* as_rank = AddSharedOptions(*tune, options->bench);

  tune->callback([&, as_rank, options] {
    action = [&, as_rank, options]() -> absl::StatusOr<int> {
      BenchOptions& bench = options->bench;
      if (bench.ranks == 0)
        bench.ranks = std::clamp(bench.device == "host" ? 0 : symm_gpu_count(), 2, SYMM_MAX_RANKS);
      if (as_rank->count() > 0) return ZeroOr(RunTuneRank(*options));
      SYMM_RETURN_IF_ERROR(bench.Sizes().status());
      SYMM_RETURN_IF_ERROR(CheckTuningOutput(options->Path()));
      return StartRanks(bench, arguments);
    };
  });
}

}  // namespace

void AddBench(CLI::App& app, const std::vector<std::string>& arguments, Action& action) {
  AddBenchCommand(app, arguments, action);
  AddTuneCommand(app, arguments, action);
}

}  // namespace symm::ctl

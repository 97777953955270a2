#include "tools/symmctl/bench/command.h"

#include <CLI/CLI.hpp>
#include <random>

#include "platform/process.h"
#include "tools/symmctl/bench/rank.h"
#include "tools/symmctl/launcher.h"

namespace symm::ctl {

void AddBench(CLI::App& app, const std::vector<std::string>& arguments, Action& action) {
  const auto kept = std::make_shared<BenchOptions>();
  BenchOptions& options = *kept;
  constexpr int kMostCalls = 1'000'000;
  CLI::App* bench = app.add_subcommand("bench", "Time a collective, checking its results");
  bench->option_defaults()->always_capture_default();
  bench->add_option("OP", options.operation)
      ->required()
      ->check(CLI::IsMember({"all_reduce", "barrier"}));
  bench->add_option("--ranks", options.ranks, "Processes, spread over the GPUs")
      ->check(CLI::Range(1, SYMM_MAX_RANKS));
  bench->add_option("--device", options.device)->check(CLI::IsMember({"auto", "host", "cuda"}));
  bench->add_option("-b,--minbytes", options.min_bytes, "The first size");
  bench->add_option("-e,--maxbytes", options.max_bytes,
                    "The last size (default: 64M, or -b if that is more)");
  bench->add_option("-f,--stepfactor", options.step_factor, "From one size to the next")
      ->check(CLI::Range(2, 1024));
  bench->add_option("-d,--datatype", options.type)->check(CLI::IsMember(DataTypeNames()));
  bench->add_option("-o,--op", options.reduction)->check(CLI::IsMember({"sum"}));
  bench->add_option("-n,--iters", options.iterations, "Timed calls")
      ->check(CLI::Range(1, kMostCalls));
  bench->add_option("-w,--warmup_iters", options.warmups, "Calls before those")
      ->check(CLI::Range(0, kMostCalls));
  bench
      ->add_option("-G,--cudagraph", options.graph_launches,
                   "Capture the timed calls and replay them this many times")
      ->check(CLI::Range(0, kMostCalls));
  bench->add_option("--memory", options.memory, "Pass windows, or ordinary pointers")
      ->check(CLI::IsMember({"window", "pointer"}));
  bench->add_option("--algorithm", options.algorithms, "One, or a list to compare")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(AlgorithmNames()));
  bench->add_option("--blocks", options.blocks, "One, or a list to compare; 0 chooses")
      ->delimiter(',')
      ->allow_extra_args(false);
  bench->add_flag("--mps", options.mps, kMpsHelp);
  bench->add_flag("--json", options.json, "Print JSON");
  const CLI::Option* as_rank = bench->add_flag("--as-rank")->group("");

  bench->callback([&, as_rank, kept] {
    action = [&, as_rank]() -> absl::StatusOr<int> {
      SYMM_RETURN_IF_ERROR(options.Sizes().status());
      if (as_rank->count() > 0) return ZeroOr(RunBenchRank(options));
      LaunchOptions launch{.ranks = options.ranks,
                           .group = absl::StrFormat("bench-%08x", std::random_device()()),
                           .mps = options.mps,
                           .command = {PathOfThisBinary()}};
      launch.command.insert(launch.command.end(), arguments.begin(), arguments.end());
      launch.command.emplace_back("--as-rank");
      return Launch(launch);
    };
  });
}

}  // namespace symm::ctl

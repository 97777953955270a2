target_sources(symm_ctl PRIVATE
  bench/command.cc bench/options.cc bench/pattern.cc bench/rank.cc bench/report.cc
  bench/runner.cc bench/stopwatch.cc bench/tune.cc bench/workload.cc)

symm_library(symm_ctl
  SOURCES bench/command.cc bench/options.cc bench/pattern.cc bench/rank.cc bench/report.cc
          bench/runner.cc bench/stopwatch.cc bench/tune.cc bench/workload.cc
          doctor/checks.cc doctor/command.cc doctor/examination.cc doctor/examiner.cc
          doctor/finding.cc doctor/job.cc doctor/node_checks.cc doctor/path_checks.cc
          control.cc group_tables.cc json.cc launcher.cc listings.cc mps.cc
          orphan_guard.cc table.cc topology.cc
  USES symm_static CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(symmctl main.cc)
target_link_libraries(symmctl PRIVATE symm_ctl CLI11::CLI11 symm_warnings)
symm_optimise_lightly(symm_ctl symmctl)

symm_library(symm_ctl
  SOURCES bench/options.cc bench/pattern.cc bench/rank.cc bench/report.cc bench/stopwatch.cc
          json.cc launcher.cc listings.cc mps.cc table.cc
  USES symm_static nlohmann_json::nlohmann_json)

add_executable(symmctl main.cc)
target_link_libraries(symmctl PRIVATE symm_ctl CLI11::CLI11 symm_warnings)
